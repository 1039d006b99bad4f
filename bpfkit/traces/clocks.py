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


def align_clocks(digests: list[Digest], meetings: list[Meeting], run: RunFacts | None) -> list[str]:
    """Sets each digest's `clock_offset`, and returns what the user should know about it."""
    measured = {id(digest) for digest in digests if _apply_measured_offset(digest, run)}
    _place_relative_clocks(digests)
    shared = defaultdict(list)
    for meeting in meetings:
        if meeting.op in SYNCHRONISING and len(meeting.members) > 1:
            for row, member in enumerate(meeting.members):
                shared[id(member)].append((meeting, row))
    aligned: set[int] = set()
    for anchor in sorted(digests, key=lambda digest: not digest.has_wall_clock):
        if id(anchor) not in aligned:
            _spread_from(anchor, shared, aligned)
    unchecked = [d for d in digests if id(d) not in shared and id(d) not in measured]
    hosts = {digest.host if digest.has_wall_clock else None for digest in digests}
    if unchecked and len({digest.rank for digest in digests}) > 1 and (None in hosts or len(hosts) > 1):
        return [
            f"the clocks of {len({digest.rank for digest in unchecked})} ranks are as recorded: "
            "no offset was measured, and they share no all-reduce or the like with another rank"
        ]
    return []


def _apply_measured_offset(digest: Digest, run: RunFacts | None) -> bool:
    host = run and run.host_named(digest.host)
    if not (host and digest.has_wall_clock and host.clock_offset_s is not None):
        return False
    if abs(host.clock_offset_s) > LONGEST_OFFSET_S:
        return False
    digest.clock_offset = round(host.clock_offset_s * 1e9)
    return True


def _place_relative_clocks(digests: list[Digest]) -> None:
    """A file that does not say when it began is first taken to begin with those that do."""
    dated = [digest for digest in digests if digest.has_wall_clock]
    if dated:
        first = min(digest.start - digest.clock_offset for digest in dated)
        for digest in digests:
            if not digest.has_wall_clock:
                digest.clock_offset = digest.start - first


def _spread_from(anchor: Digest, shared: dict[int, list[tuple[Meeting, int]]], aligned: set[int]) -> None:
    """Aligns the files that share collectives with `anchor`, then those that share some with them."""
    aligned.add(id(anchor))
    reached = [anchor]
    for known in reached:
        pairs = defaultdict(list)
        others = {}
        for meeting, own in shared.get(id(known), []):
            for row, other in enumerate(meeting.members):
                if id(other) not in aligned:
                    others[id(other)] = other
                    pairs[id(other)].append(
                        [meeting.start[own], meeting.end[own], meeting.start[row], meeting.end[row]]
                    )
        for key, other in others.items():
            times = np.concatenate(pairs[key], axis=1)
            times[:2] -= known.clock_offset
            times[2:] -= other.clock_offset
            twin = _aligned_twin(other, reached)
            other.clock_offset += _correction(
                times, None if twin is None else twin.clock_offset - other.clock_offset
            )
            aligned.add(key)
            reached.append(other)


def _aligned_twin(digest: Digest, aligned: list[Digest]) -> Digest | None:
    """A file written on the same host, and so by the same clock."""
    if digest.host is None or not digest.has_wall_clock:
        return None
    return next((other for other in aligned if other.host == digest.host and other.has_wall_clock), None)


def _correction(times: Ints, to_match_twin: int | None) -> int:
    """`times` has the known file's starts and ends, then the other's."""
    known_start, known_end, start, end = times

    def possible(correction: int) -> bool:
        ends_before_the_other_starts = (end - correction < known_start) | (known_end < start - correction)
        return not ends_before_the_other_starts.any()

    if to_match_twin is not None and possible(to_match_twin):
        return to_match_twin
    gaps = np.sort(end - known_end)
    median = (int(gaps[len(gaps) // 2]) + int(gaps[(len(gaps) - 1) // 2])) // 2
    error = MAD_TO_ERROR_OF_MEDIAN * float(np.median(np.abs(gaps - median))) / math.sqrt(len(gaps))
    # gloo's ends scatter by milliseconds. A correction within that scatter would only add noise.
    return 0 if possible(0) and abs(median) <= STANDARD_ERRORS * error else median
