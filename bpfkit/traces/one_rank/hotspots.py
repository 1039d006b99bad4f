"""Time by kernel and by operator."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.breakdown import may_wait
from bpfkit.traces.spans import Ints, Mask, SpanKind, Trace

KERNEL_KINDS = {
    SpanKind.KERNEL: "compute",
    SpanKind.DEVICE_COMM: "communication",
    SpanKind.DEVICE_COPY: "memory",
}
ONLY_WAIT = ("_c10d_functional::wait_tensor", "c10d_functional::wait_tensor")
_ROUNDING_NS = 1000  # Older traces round to a microsecond.


class Tally(NamedTuple):
    """The time of all spans of one name, in nanoseconds. `own` leaves out nested spans and waiting."""

    calls: int
    total: int
    own: int
    longest: int

    def plus(self, other: "Tally") -> "Tally":
        longest = max(self.longest, other.longest)
        return Tally(self.calls + other.calls, self.total + other.total, self.own + other.own, longest)


Tallies = dict[tuple[str, str], Tally]  # By kind and name.


def kernels(trace: Trace, counted: Mask) -> Tallies:
    return _tally(trace, trace.of(*KERNEL_KINDS) & counted, trace.end - trace.start)


def operators(trace: Trace, counted: Mask) -> Tallies:
    listed = trace.of(SpanKind.OPERATOR, SpanKind.COMM_CALL, SpanKind.COMM_PHASE, SpanKind.HOST_COMM)
    length = trace.end - trace.start
    # A transfer's span is the network's time and the peers', so beside operators it has none of its own.
    transfers = trace.of(SpanKind.HOST_COMM) & trace.of(SpanKind.OPERATOR).any()
    nesting = (listed & ~transfers) | trace.of(SpanKind.HOST_WAIT)
    children, parents = _families(trace, nesting & (length > 0))

    def without_children(time: Ints) -> Ints:
        own = time.copy()
        np.subtract.at(own, parents, time[children])
        return own

    own = without_children(length)
    if transfers.any():
        in_flight = Blocks.covering(trace.start[transfers], trace.end[transfers])
        own -= may_wait(trace) * without_children(in_flight.length_within(trace.start, trace.end))
    own[transfers | trace.named(ONLY_WAIT)] = 0
    return _tally(trace, listed & counted, np.maximum(own, 0))


def _families(trace: Trace, mask: Mask) -> Ints:
    """Pair each chosen row that lies within another with its parent. Give the children, then the parents."""
    families = [np.empty((2, 0), dtype=np.int64)]
    for rows in trace.by_track(mask):
        parent = _parents(trace.start[rows], trace.end[rows])
        children, parents = rows[parent >= 0], rows[parent[parent >= 0]]
        nested = trace.end[children] <= trace.end[parents] + _ROUNDING_NS
        families.append(np.stack([children[nested], parents[nested]]))
    return np.concatenate(families, axis=1)


def _parents(start: Ints, end: Ints) -> Ints:
    """Find the position of each span's parent, or -1. The spans are one thread's, outermost first."""
    size = len(start)
    position = np.arange(size)
    depth = position - np.searchsorted(np.sort(end), start, side="right")
    # A parent is the latest earlier span that is one level up. One sorted key holds the level and the place.
    by_depth = np.sort(depth * size + position)
    latest_above = by_depth[np.searchsorted(by_depth, (depth - 1) * size + position) - 1]
    return np.where(depth > 0, latest_above % size, -1)


def _tally(trace: Trace, mask: Mask, own: Ints) -> Tallies:
    rows = np.flatnonzero(mask)
    if not len(rows):
        return {}
    rows = rows[np.argsort(trace.name[rows])]
    _, firsts, calls = np.unique(trace.name[rows], return_index=True, return_counts=True)
    length = trace.end[rows] - trace.start[rows]
    sums = (np.add.reduceat(length, firsts), np.add.reduceat(own[rows], firsts))
    figures = np.stack([calls, *sums, np.maximum.reduceat(length, firsts)], axis=1).tolist()
    keys = [(_kind_name(SpanKind(trace.kind[row])), trace.names[trace.name[row]]) for row in rows[firsts]]
    return add_up(zip(keys, (Tally(*row) for row in figures), strict=True))


def _kind_name(kind: SpanKind) -> str:
    return KERNEL_KINDS.get(kind, "compute" if kind == SpanKind.OPERATOR else "communication")


def add_up(tallies: Iterable[tuple[tuple[str, str], Tally]]) -> Tallies:
    summed: Tallies = {}
    for key, tally in tallies:
        summed[key] = summed[key].plus(tally) if key in summed else tally
    return summed
