"""Puts every file on one clock: the run's measured offsets, corrected by collectives that end together."""

import math
from collections import defaultdict

import numpy as np

from bpfkit.traces.digest import Digest
from bpfkit.traces.matching import SYNCHRONISING, Meeting
from bpfkit.traces.run_facts import RunFacts
from bpfkit.traces.table import Ints

STANDARD_ERRORS = 3
MAD_TO_ERROR_OF_MEDIAN = 1.4826 * 1.2533
LONGEST_OFFSET_S = 1e9

Seats = dict[Digest, list[tuple[Meeting, int]]]  # A file's meetings, and its row in each.


def align_clocks(digests: list[Digest], meetings: list[Meeting], run: RunFacts | None) -> list[str]:
    """Sets each digest's clock, and returns what the user should know about it."""
    seats: Seats = defaultdict(list)
    for meeting in meetings:
        if meeting.op in SYNCHRONISING and len(meeting.members) > 1:
            for row, member in enumerate(meeting.members):
                seats[member].append((meeting, row))
    hosts = {digest.host if digest.has_wall_clock else None for digest in digests}
    one_clock = len({digest.rank for digest in digests}) == 1 or (len(hosts) == 1 and None not in hosts)
    for digest in digests:
        digest.clock_known = _apply_measured_offset(digest, run) or digest in seats or one_clock
    _place_relative_clocks(digests)
    aligned: set[Digest] = set()
    for anchor in sorted(seats, key=lambda digest: (not digest.has_wall_clock, digest.rank)):
        if anchor not in aligned:
            _spread_from(anchor, seats, aligned)
    unknown = {digest.rank for digest in digests if not digest.clock_known}
    why = "no offset was measured, and no all-reduce or the like was matched"
    return [f"ranks whose clock is left as recorded, since {why}: {len(unknown)}"] if unknown else []


def _apply_measured_offset(digest: Digest, run: RunFacts | None) -> bool:
    host = run.host_named(digest.host) if run and digest.has_wall_clock else None
    if host is None or host.clock_offset_s is None or abs(host.clock_offset_s) > LONGEST_OFFSET_S:
        return False
    digest.clock_offset = round(host.clock_offset_s * 1e9)
    if host.clock_error_s is not None and 0 <= host.clock_error_s < LONGEST_OFFSET_S:
        digest.clock_error = round(host.clock_error_s * 1e9)
    return True


def _place_relative_clocks(digests: list[Digest]) -> None:
    """A file that does not say when it began is first taken to begin with those that do."""
    dated = [digest for digest in digests if digest.has_wall_clock]
    if dated:
        first = min(digest.start - digest.clock_offset for digest in dated)
        for digest in digests:
            if not digest.has_wall_clock:
                digest.clock_offset = digest.start - first


def _spread_from(anchor: Digest, seats: Seats, aligned: set[Digest]) -> None:
    """Aligns the files that share collectives with `anchor`, then those that share some with them."""
    aligned.add(anchor)
    reached = [anchor]
    for known in reached:
        shared = defaultdict(list)
        for meeting, own in seats[known]:
            for row, other in enumerate(meeting.members):
                if other not in aligned:
                    shared[other].append(
                        [meeting.start[own], meeting.end[own], meeting.start[row], meeting.end[row]]
                    )
        for other, series in shared.items():
            other.clock_offset += _correction(known, other, np.concatenate(series, axis=1), reached)
            aligned.add(other)
            reached.append(other)


def _correction(known: Digest, other: Digest, times: Ints, aligned: list[Digest]) -> int:
    """`times` has the known file's starts and ends of their collectives, then the other's."""
    known_start, known_end = times[:2] - known.clock_offset
    start, end = times[2:] - other.clock_offset

    def possible(correction: int) -> bool:
        ends_before_the_other_starts = (end - correction < known_start) | (known_end < start - correction)
        return not ends_before_the_other_starts.any()

    twin = next((digest for digest in aligned if _same_clock(digest, other)), None)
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


def _same_clock(one: Digest, other: Digest) -> bool:
    return one.host is not None and one.host == other.host and one.has_wall_clock and other.has_wall_clock
