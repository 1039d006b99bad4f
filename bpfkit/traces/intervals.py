"""Sets of moments, as sorted blocks that do not touch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bpfkit.traces.spans import Ints


@dataclass(frozen=True)
class Blocks:
    start: Ints
    end: Ints

    @classmethod
    def covering(cls, start: Ints, end: Ints) -> Self:
        """Take the union of spans that come in any order."""
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        gap = start[1:] > reach[:-1]
        return cls(start[np.append(True, gap)], reach[np.append(gap, True)])

    def __or__(self, other: Self) -> Self:
        return self.covering(np.append(self.start, other.start), np.append(self.end, other.end))

    def __and__(self, other: Self) -> Self:
        return type(self)(*self.pieces_within(other.start, other.end)[1:])

    def __sub__(self, other: Self) -> Self:
        limits = np.iinfo(np.int64)
        return self & type(self)(np.append(limits.min, other.end), np.append(other.start, limits.max))

    def less(self, offset: int) -> Self:
        """Move to a clock that is `offset` behind."""
        return type(self)(self.start - offset, self.end - offset)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    @property
    def extent(self) -> int:
        return int(self.end[-1] - self.start[0]) if len(self) else 0

    def length_within(self, start: Ints, end: Ints) -> Ints:
        """Measure how much of each window is covered."""
        return self._length_before(end) - self._length_before(start)

    def pieces_within(self, start: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
        """Cut out what lies in each window. Return each piece's window, start and end."""
        first = np.searchsorted(self.end, start, side="right")
        counts = np.maximum(np.searchsorted(self.start, end) - first, 0)
        window = np.repeat(np.arange(len(start)), counts)
        block = np.arange(len(window)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        since, until = np.maximum(self.start[block], start[window]), np.minimum(self.end[block], end[window])
        return window[until > since], since[until > since], until[until > since]

    def _length_before(self, times: Ints) -> Ints:
        if not len(self):
            return np.zeros_like(times)
        begun = np.searchsorted(self.start, times, side="right")
        whole = np.append(0, np.cumsum(self.end - self.start))[begun]
        still_to_run = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        return np.asarray(whole - still_to_run)
