"""Finds the launches whose work on the GPU the profiler did not record."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.spans import DEVICE_WORK, UNKNOWN, Ints, Mask, SpanKind, Trace, sum_by_step

# The calls of CUDA's runtime and driver, and of HIP.
_KERNEL = re.compile(r"Launch\w*Kernel|GraphLaunch")
_GRAPH = re.compile("GraphLaunch")
_COPY = re.compile("Memcpy")
_MEMSET = re.compile("Memset")
_ANY_WORK = re.compile("|".join(call.pattern for call in (_KERNEL, _COPY, _MEMSET)))
_BEGIN_CAPTURE = re.compile("StreamBeginCapture")
_END_CAPTURE = re.compile("StreamEndCapture")

_MOST_EMPTY_COPIES = 0.1  # Of a step's copies. A copy of no bytes has no record, but is rare.
_MOST_LOST_AT_THE_EDGES = 0.01  # Of the launches. The host and the GPU are not recorded from one moment.
_FEWEST_LAUNCHES = 0.9  # Of those in a step with the same operators. Some depend on the data.
_HASH_FACTOR = 2_654_435_761  # Knuth's, for multiplicative hashing.


class Losses(NamedTuple):
    """Each array has a row for each step."""

    launches: Ints
    pattern: Ints  # Equal for steps in which the host made the same calls.
    lost: Ints  # The launches that lack some of their work.
    follows_a_loss: Mask  # Lost work of the step before may have run in it.
    is_unfinished: Mask  # The recording ended while its work was still queued.


def shortest_period(values: Sequence[Hashable]) -> int | None:
    """Find after how many values the sequence repeats, if it holds at least two such periods."""
    return next((size for size in range(1, len(values) // 2 + 1) if values[size:] == values[:-size]), None)


class Launches:
    """The calls that hand work to the GPU, in order, each with how much of it was recorded."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        launch = np.empty(0, dtype=np.int64) if trace.launch is None else trace.launch[trace.of(*DEVICE_WORK)]
        records = np.bincount(launch[launch != UNKNOWN], minlength=len(trace.start))
        calls = np.flatnonzero(trace.of(SpanKind.LAUNCH, SpanKind.HOST_WAIT) | (records > 0))
        should_launch = self._named(calls, _ANY_WORK) & (trace.launch is not None)
        rows = calls[should_launch | (records[calls] > 0)]
        rows = rows[np.argsort(trace.start[rows], kind="stable")]
        self._rows = rows[(records[rows] > 0) | ~self._is_captured(trace.start[rows], calls)]
        self._times = trace.start[self._rows]
        self._records = records[self._rows]
        self._lacks_kernel = self._bare(_KERNEL)

    def lost_without_steps(self) -> int:
        """Count the losses of a recording whose figures run from its first kernel to its last."""
        lost = np.flatnonzero(self._lacks_kernel | self._bare(_COPY))
        lost = lost[self._times[lost] < self._queued_since()]
        recorded = np.flatnonzero(self._records)
        if not len(recorded):
            return len(lost)
        within = int(np.sum((lost > recorded[0]) & (lost < recorded[-1])))
        return len(lost) if len(lost) - within > _MOST_LOST_AT_THE_EDGES * len(self._rows) else within

    def by_step(self) -> Losses:
        steps = self._trace.steps
        launches = sum_by_step(steps, self._times)
        operators = self._operators_pattern()
        pattern = operators + sum_by_step(steps, self._times, _hashes(self._trace.name[self._rows]))
        lost = sum_by_step(steps, self._times[self._lacks_kernel])
        lost += self._lost_copies(pattern) + self._short_graphs(pattern, intact=lost == 0)
        for step, like in _without_their_launches(launches, operators):
            lost[step] += launches[like] - launches[step]
            pattern[step] = pattern[like]
        ends = np.array([step.end for step in steps])
        return Losses(launches, pattern, lost, self._follows_a_loss(lost), ends > self._queued_since())

    def _named(self, rows: Ints, pattern: re.Pattern[str]) -> Mask:
        """Choose among some rows. Only their names are searched, as a kernel's can be very long."""
        names = self._trace.name[rows]
        matches = np.zeros(len(self._trace.names), dtype=np.bool_)
        for name in np.flatnonzero(np.bincount(names)).tolist():
            matches[name] = bool(pattern.search(self._trace.names[name]))
        return matches[names]

    def _bare(self, pattern: re.Pattern[str]) -> Mask:
        """Choose the launches of some name that have no record at all."""
        bare: Mask = self._records == 0
        return bare & self._named(self._rows, pattern) if bare.any() else bare

    def _is_captured(self, times: Ints, calls: Ints) -> Mask:
        """Choose the times at which launches only went into a CUDA graph."""
        trace = self._trace
        begins = np.sort(trace.start[calls[self._named(calls, _BEGIN_CAPTURE)]])
        ends = np.append(np.sort(trace.end[calls[self._named(calls, _END_CAPTURE)]]), trace.end.max())
        captures = Blocks.covering(begins, ends[np.searchsorted(ends, begins)])
        return captures.length_within(times, times + 1) > 0

    def _operators_pattern(self) -> Ints:
        """Leave out the threads that launch nothing, such as a data loader's, which keep their own pace."""
        trace = self._trace
        launching = np.zeros(len(trace.tracks), dtype=np.bool_)
        launching[trace.track[self._rows]] = True
        rows = trace.of(SpanKind.OPERATOR, SpanKind.COMM_CALL) & launching[trace.track]
        hashes = _hashes(np.arange(len(trace.names), dtype=np.int32))
        return sum_by_step(trace.steps, trace.start[rows], hashes[trace.name[rows]])

    def _lost_copies(self, pattern: Ints) -> Ints:
        """A copy or a memset of no bytes has no record either, but the same holds in all like steps."""
        steps = self._trace.steps
        memsets = sum_by_step(steps, self._times[self._bare(_MEMSET)])
        lost = sum_by_step(steps, self._times[self._bare(_COPY)])
        if not (memsets.any() or lost.any()):
            return lost
        copies = sum_by_step(steps, self._times[self._named(self._rows, _COPY)])
        for alike in _groups(pattern):
            is_regular = not np.ptp(lost[alike])
            if is_regular and lost[alike[0]] <= _MOST_EMPTY_COPIES * copies[alike[0]]:
                lost[alike] = 0
            lost[alike] += memsets[alike] - memsets[alike].min()
        return lost

    def _short_graphs(self, pattern: Ints, intact: Mask) -> Ints:
        """A graph's launch does not say how many kernels it has, so only the steps that are alike can."""
        is_graph = self._named(self._rows, _GRAPH)
        kernels = sum_by_step(self._trace.steps, self._times[is_graph], self._records[is_graph])
        is_short = np.zeros(len(pattern), dtype=np.int64)
        for alike in _groups(pattern) if is_graph.any() else ():
            counts = kernels[alike[intact[alike]]]
            if len(counts) > 1 and not shortest_period(counts.tolist()):
                is_usual = 2 * np.sum(counts == counts.max()) > len(counts)
                is_short[alike] = intact[alike] & ((kernels[alike] < counts.max()) | ~is_usual)
        return is_short

    def _follows_a_loss(self, lost: Ints) -> Mask:
        """Lost work may reach into the next step, unless the host waited after its last launch."""
        trace = self._trace
        starts = np.array([step.start for step in trace.steps])
        after_loss = np.append(np.any(self._times[self._lacks_kernel] < starts[0]), lost[:-1] > 0)
        if not after_loss.any():
            return after_loss
        last_launch = self._times[np.searchsorted(self._times, starts) - 1]
        waits = np.sort(trace.start[trace.of(SpanKind.HOST_WAIT)])
        has_waited = np.searchsorted(waits, starts) > np.searchsorted(waits, last_launch)
        follows: Mask = after_loss & ~has_waited
        return follows

    def _queued_since(self) -> int:
        """Find when the first kernel was launched that still waited for a busy GPU as the recording ended."""
        trace, never = self._trace, np.iinfo(np.int64).max
        if not (self._records.any() and self._lacks_kernel.any()):
            return never
        queued = self._times[self._lacks_kernel & (self._times > self._times[self._records > 0][-1])]
        if not len(queued) or np.any(trace.start[trace.of(SpanKind.HOST_WAIT)] > queued[0]):
            return never
        work = trace.of(*DEVICE_WORK)
        # The kernel that ran at the end has no record either.
        busy_until = trace.end[work].max() + (trace.end - trace.start)[work].max()
        return int(queued[0]) if busy_until >= self._times[-1] else never


def _without_their_launches(launches: Ints, operators: Ints) -> Iterator[tuple[int, int]]:
    """Find the steps whose launches were lost too, as in a file that was cut short, each with one like it."""
    launching = np.flatnonzero(launches)
    for step in np.append(np.flatnonzero(launches == 0), launching[-1:]).tolist():
        alike = launching[(operators[launching] == operators[step]) & (launching != step)]
        witnesses_needed = 2 if launches[step] else 1
        if operators[step] and len(alike) >= witnesses_needed:
            like = int(alike[launches[alike].argmin()] if launches[step] else alike[0])
            if launches[step] < _FEWEST_LAUNCHES * launches[like]:
                yield step, like


def _hashes(names: NDArray[np.int32]) -> Ints:
    """Give each name a number, such that different sets of names seldom have the same sum."""
    return (names.astype(np.int64) + 1) ** 2 % 2**31 * _HASH_FACTOR % 1_000_003 + 1


def _groups(pattern: Ints) -> list[Ints]:
    return [np.flatnonzero(pattern == one) for one in np.unique(pattern)]
