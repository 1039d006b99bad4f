"""Puts every file on one clock: the run's measured offsets, corrected by collectives and messages."""

import math
from collections import defaultdict

import numpy as np

from bpfkit.records.run import Run
from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import SYNCHRONISING, MatchedCollective
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.spans import Ints

STANDARD_ERRORS = 3
MAD_TO_ERROR_OF_MEDIAN = 1.4826 * 1.2533
LONGEST_OFFSET_S = 1e9

Seats = dict[FileSummary, list[tuple[MatchedCollective, int]]]  # A file's matches, and its row in each.


def align_clocks(
    summaries: list[FileSummary], matches: list[MatchedCollective], channels: list[Channel], run: Run | None
) -> list[str]:
    """Set each file's clock offset, and return what the user should know about it."""
    seats: Seats = defaultdict(list)
    for match in matches:
        if match.op in SYNCHRONISING and len(match.members) > 1:
            for row, member in enumerate(match.members):
                seats[member].append((match, row))
    hosts = {summary.host if summary.has_wall_clock else None for summary in summaries}
    one_clock = len({summary.rank for summary in summaries}) == 1 or (len(hosts) == 1 and None not in hosts)
    for summary in summaries:
        summary.clock_known = _apply_measured_offset(summary, run) or summary in seats or one_clock
    _place_relative_clocks(summaries)
    aligned: set[FileSummary] = set()
    islands = {summary: [summary] for summary in summaries}  # For each file, those that are aligned with it.
    for anchor in sorted(seats, key=lambda summary: (not summary.has_wall_clock, summary.rank)):
        if anchor not in aligned:
            island = _spread_from(anchor, seats, aligned)
            islands |= dict.fromkeys(island, island)
    _join_by_messages(channels, islands)
    unknown = {summary.rank for summary in summaries if not summary.clock_known}
    why = "no offset was measured, and no all-reduce or exchange of messages was matched"
    return [f"ranks whose clock is left as recorded, since {why}: {len(unknown)}"] if unknown else []


def _apply_measured_offset(summary: FileSummary, run: Run | None) -> bool:
    host = run.host_named(summary.host) if run and summary.has_wall_clock else None
    if host is None:
        return False
    offset_s, error_s = host["clock_offset_s"], host["clock_error_s"]
    if offset_s is None or not abs(offset_s) <= LONGEST_OFFSET_S:
        return False
    summary.clock_offset = round(offset_s * 1e9)
    if error_s is not None and 0 <= error_s < LONGEST_OFFSET_S:
        summary.clock_error = round(error_s * 1e9)
    return True


def _place_relative_clocks(summaries: list[FileSummary]) -> None:
    """Take a file that does not say when it began to begin with those that do, as a first guess."""
    dated = [summary for summary in summaries if summary.has_wall_clock]
    if dated:
        first = min(summary.start - summary.clock_offset for summary in dated)
        for summary in summaries:
            if not summary.has_wall_clock:
                summary.clock_offset = summary.start - first


def _spread_from(anchor: FileSummary, seats: Seats, aligned: set[FileSummary]) -> list[FileSummary]:
    """Align the files that share collectives with `anchor`, then those that share some with them."""
    aligned.add(anchor)
    reached = [anchor]
    for known in reached:
        shared = defaultdict(list)
        for match, own in seats[known]:
            for row, other in enumerate(match.members):
                if other not in aligned:
                    shared[other].append([match.start[own], match.end[own], match.start[row], match.end[row]])
        for other, series in shared.items():
            other.clock_offset += _correction(known, other, np.concatenate(series, axis=1), reached)
            aligned.add(other)
            reached.append(other)
    return reached


def _join_by_messages(channels: list[Channel], islands: dict[FileSummary, list[FileSummary]]) -> None:
    """Align the files that send to each other, from the fact that no message arrives before it is sent."""
    between = defaultdict(list)
    for channel in channels:
        between[channel.sender, channel.receiver].append(channel)
    for (one, other), there in between.items():
        back = between.get((other, one))
        if not back or islands[one] is islands[other]:
            continue
        most, least = min(map(_quickest, there)), -min(map(_quickest, back))
        if least <= 0 <= most or _same_clock(one, other):
            correction = 0
        elif one.clock_error is not None and other.clock_error is not None:
            correction = min(least, most, key=abs)  # Stay as near to what was measured as the messages allow.
        else:
            correction = (least + most) // 2
        for summary in islands[other]:
            summary.clock_offset += correction
        one.clock_known = other.clock_known = True
        joined = islands[one] + islands[other]
        islands |= dict.fromkeys(joined, joined)


def _quickest(channel: Channel) -> int:
    sends, receives = channel.on_common_clock()
    return int((receives.end - sends.start).min())


def _correction(known: FileSummary, other: FileSummary, times: Ints, aligned: list[FileSummary]) -> int:
    """Find what to add to the other file's offset, so that its collectives end with the known file's.

    `times` has the known file's starts and ends of those collectives, then the other's.
    """
    known_start, known_end = times[:2] - known.clock_offset
    start, end = times[2:] - other.clock_offset

    def possible(correction: int) -> bool:
        ends_before_the_other_starts = (end - correction < known_start) | (known_end < start - correction)
        return not ends_before_the_other_starts.any()

    twin = next((summary for summary in aligned if _same_clock(summary, other)), None)
    if twin and possible(twin.clock_offset - other.clock_offset):
        return twin.clock_offset - other.clock_offset
    gaps = np.sort(end - known_end)
    median = (int(gaps[len(gaps) // 2]) + int(gaps[(len(gaps) - 1) // 2])) // 2
    if not possible(0):
        return median
    # gloo's ends scatter by milliseconds: trust them neither within that scatter nor over a measurement.
    error = MAD_TO_ERROR_OF_MEDIAN * float(np.median(np.abs(gaps - median))) / math.sqrt(len(gaps))
    measured = known.clock_error is not None and other.clock_error is not None
    contradicts = measured and abs(median) > (known.clock_error or 0) + (other.clock_error or 0)
    return 0 if contradicts or abs(median) <= STANDARD_ERRORS * error else median


def _same_clock(one: FileSummary, other: FileSummary) -> bool:
    return one.host is not None and one.host == other.host and one.has_wall_clock and other.has_wall_clock
