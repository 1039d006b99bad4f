"""Matches each collective with the same one on the other ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bpfkit.traces.decoding.messages import POINT_TO_POINT
from bpfkit.traces.one_rank.file_summary import FileSummary, Series, SeriesKey
from bpfkit.traces.spans import UNKNOWN, Ints

# No member finishes one of these before every member has begun it.
SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "barrier", "push_pull")

_Share = tuple[FileSummary, Series]  # One file's side of a series.


@dataclass(frozen=True)
class MatchedCollective:
    """A series of collectives, as each member saw it.

    `start` and `end` have a row for each member, on that member's clock.
    """

    op: str
    group_size: int
    members: list[FileSummary]
    step: Ints
    size: Ints
    start: Ints
    end: Ints
    runs_as: str  # The operation whose traffic it makes: gloo reduce-scatters by an all-reduce.
    group: str = ""  # Its name, if the traces give one.

    def on_common_clock(self) -> tuple[Ints, Ints]:
        offsets = np.array([[member.clock_offset] for member in self.members])
        return self.start - offsets, self.end - offsets


def match_collectives(summaries: list[FileSummary]) -> list[MatchedCollective]:
    """Match the collectives of all files. What cannot be matched comes back with one member.

    `summaries` are in order of time within a rank.
    """
    candidates = defaultdict(list)
    repeats = Counter[tuple[str, int, SeriesKey]]()
    for summary in summaries:
        for key, series in summary.series.items():
            # Each profiling cycle may count its steps from the same number.
            cycle = summary.origin.format, summary.rank, key
            candidates[summary.origin.format, key, repeats[cycle]].append((summary, series))
            repeats[cycle] += 1
    return [match for (_, key, _), parts in candidates.items() for match in _matches(key, parts)]


def _matches(key: SeriesKey, parts: list[_Share]) -> Iterator[MatchedCollective]:
    together, alone = _split(key, parts)
    if together:
        shared = reduce(np.intersect1d, (series.ids for _, series in together))
        if len(shared):
            yield _match(key, together, shared)
        else:
            alone = parts
    for part in alone:
        yield _match(key, [part], None)


def _split(key: SeriesKey, parts: list[_Share]) -> tuple[list[_Share], list[_Share]]:
    """Split the files into those whose series can be matched, and those that stand alone."""
    between_steps = key.step == UNKNOWN and any(summary.steps for summary, _ in parts)
    if key.op in POINT_TO_POINT or between_steps or len(parts) == 1 or len(parts) > key.group_size > 0:
        return [], parts
    if key.step is None:
        return parts, []
    # With one missing, the n-th here is not the n-th there.
    most = max(len(series.ids) for _, series in parts)
    complete = [part for part in parts if len(part[1].ids) == most]
    return complete, [part for part in parts if len(part[1].ids) < most]


def _match(key: SeriesKey, parts: list[_Share], ids: Ints | None) -> MatchedCollective:
    rows = [slice(None) if ids is None else np.searchsorted(series.ids, ids) for _, series in parts]
    _, step, size, start, end = (
        np.stack([column[chosen] for column, chosen in zip(columns, rows, strict=True)])
        for columns in zip(*(series for _, series in parts), strict=True)
    )
    # An all-to-all's size differs from rank to rank.
    known = np.maximum((size != UNKNOWN).sum(axis=0), 1)
    mean_size = np.where(size.max(axis=0) == UNKNOWN, UNKNOWN, np.maximum(size, 0).sum(axis=0) // known)
    members = [summary for summary, _ in parts]
    return MatchedCollective(
        key.op, key.group_size, members, step[0], mean_size, start, end, key.runs_as, key.group
    )
