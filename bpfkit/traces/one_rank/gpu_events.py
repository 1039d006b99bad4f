"""The kernels, copies and transfers that a GPU ran in some steps, in the order of their launches."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from bpfkit.traces.decoding.kernel_names import function_of
from bpfkit.traces.one_rank.program import Work
from bpfkit.traces.spans import DEVICE_WORK, UNKNOWN, Ints, Mask, SpanKind, Trace

_STREAMING = re.compile(
    r"elementwise|multi_tensor_apply|CatArray|triton_poi_|dropout|n(chw|hwc)To|transpose|gemv", re.IGNORECASE
)
_MATRIX = re.compile(
    r"gemm|matmul|cutlass|xmma|nvjet|Cijk_|triton_tem_|conv(?!ert)|[dw]grad|fprop|winograd|[sh]\d*cudnn"
    r"|flash|fmha|sdpa|attention|attn",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def work_of(kernel: str) -> Work:
    function = function_of(kernel)
    if _STREAMING.search(function):
        return Work.STREAMING_KERNEL
    return Work.MATRIX_KERNEL if _MATRIX.search(function) else Work.OTHER_KERNEL


def containing(trace: Trace, *words: str) -> Mask:
    """Choose the rows whose names hold one of some words."""
    pattern = re.compile("|".join(map(re.escape, words)))
    return trace.named(set(filter(pattern.search, trace.names)))


@dataclass(frozen=True)
class GpuEvents:
    """An event is a place in these arrays. It can only wait for earlier ones, so the graph has no cycle."""

    trace: Trace
    row: Ints
    call: Ints  # The row that launched it, or UNKNOWN.
    stream: Ints
    issued: Ints  # When its call began.
    sent: Ints  # When its call had handed it over.
    start: Ints
    end: Ints

    @classmethod
    def of(cls, trace: Trace, launch: Ints, began: int, issued_before: int) -> Self:
        """Take what was launched before one time, as far as it ran after `began`."""
        streams = []
        for rows in trace.by_track(trace.of(*DEVICE_WORK)):
            start, end, call = trace.start[rows], trace.end[rows], launch[rows]
            end[:-1] = np.minimum(end[:-1], start[1:])  # Some profilers let a kernel overrun the next.
            # Whatever the clocks say, an event was launched before it ran, and before the next on its stream.
            issued = np.where(call == UNKNOWN, start, np.minimum(trace.start[call], start))
            issued = np.minimum.accumulate(issued[::-1])[::-1]
            sent = np.where(call == UNKNOWN, issued, np.minimum(trace.end[call], start))
            streams.append(np.stack([rows, call, trace.track[rows], issued, sent, start.clip(began), end]))
        table = np.concatenate(streams, axis=1)
        _row, _call, _stream, issued, _sent, _start, end = table
        kept = np.flatnonzero((end > began) & (issued < issued_before))
        return cls(trace, *table[:, kept[np.argsort(issued[kept], kind="stable")]])

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def streams(self) -> dict[int, Ints]:
        return {stream: np.flatnonzero(self.stream == stream) for stream in np.unique(self.stream).tolist()}

    @cached_property
    def previous(self) -> Ints:
        """The event before each on its stream, or UNKNOWN."""
        previous = np.full(len(self), UNKNOWN)
        for events in self.streams.values():
            previous[events[1:]] = events[:-1]
        return previous

    @cached_property
    def communicates(self) -> Mask:
        return self.trace.of(SpanKind.DEVICE_COMM)[self.row]

    @cached_property
    def work(self) -> Ints:
        names, places = np.unique(self.trace.name[self.row], return_inverse=True)
        of_kernels = np.array([work_of(self.trace.names[name]) for name in names.tolist()])[places]
        return np.where(self.trace.of(SpanKind.DEVICE_COPY)[self.row], Work.COPY, of_kernels)

    def last_launched(self, among: Ints, before: Ints) -> Ints:
        """Find the last of some events that was launched before each time, or UNKNOWN."""
        return np.append(UNKNOWN, among)[np.searchsorted(self.issued[among], before)]

    def next_launched(self, among: Ints, since: Ints) -> Ints:
        return np.append(among, UNKNOWN)[np.searchsorted(self.issued[among], since)]

    def last_ended(self, by: Ints) -> Ints:
        order = self._by_end
        return np.append(UNKNOWN, order)[np.searchsorted(self.end[order], by, "right")]

    @cached_property
    def _by_end(self) -> Ints:
        return np.argsort(self.end, kind="stable")
