"""Which of a rank's steps were taken in vain, by the job's own step numbers. Pure."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.format import counted
from bpfkit.host.jobs.metrics import MetricLine
from bpfkit.host.jobs.step_table import Steps

METRIC = "step"
HOW_TO_TELL = (
    "call bpfkit.log(step=n), give --metric 'step=PATTERN', or use the checkpoint hook of bpfkit.steps()"
)
UNTOLD = (
    f"the job does not tell its own step number, so it is not known what a restart repeated; {HOW_TO_TELL}"
)
_TOO_SELDOM = "the job told its step number too seldom to be followed; have it do that in every step"
_UNEVEN = (
    "the job's step number does not rise by one with each step (it went from {} to {} in {}); "
    "give the number of optimizer steps, from one place in the loop"
)


class Mark(NamedTuple):
    """The job's own number of the step in one row of its log."""

    row: int
    number: int

    @property
    def offset(self) -> int:
        return self.number - self.row


def lives_of(steps: Steps) -> list[range]:
    """Split a rank's rows by the process that took them."""
    starts = sorted({0, *(row for row, born in enumerate(steps["born"]) if born)}) if steps else []
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(steps)])]


def marks_of(steps: Steps, metrics: Iterable[MetricLine]) -> list[Mark]:
    """Find the job's numbers. Metrics may be logged before a step or after it, so only one is followed."""
    lives = lives_of(steps)
    if lives and all(steps["is_own_count"][life.start] for life in lives):
        return [Mark(row, steps["step"][row]) for life in lives for row in sorted({life.start, life[-1]})]
    births = [steps["born"][life.start] for life in lives]
    series: dict[str, dict[int, int]] = {}
    for line in metrics:
        told = _count_and_number(line)
        if told and lives:
            life = lives[max(bisect_right(births, line.time) - 1, 0)]
            if (row := life.start + told[0] - steps["step"][life.start]) in life:
                series.setdefault(line.name, {})[row] = told[1]
    return [Mark(*mark) for mark in sorted(max(series.values(), key=len, default={}).items())]


def _count_and_number(line: MetricLine) -> tuple[int, int] | None:
    if line.step is None:
        return None
    if line.counted is not None:
        return line.counted, line.step
    return (line.step, int(line.value)) if line.name == METRIC and isinstance(line.value, float) else None


def numbers_of(lives: Sequence[range], marks: Sequence[Mark], may_heal: bytes) -> Sequence[int] | str:
    """Number each step as the job does, but from 0, or say why that cannot be done.

    Within a process, the number may skip or go back only in the steps that are flagged in `may_heal`.
    """
    if not marks:
        return UNTOLD
    rows = array("q", (mark.row for mark in marks))
    by_life = [marks[bisect_right(rows, life.start - 1) : bisect_right(rows, life[-1])] for life in lives]
    first_life = next(life for life, own in zip(lives, by_life) if own)
    first_number = first_life.start + marks[0].offset
    has_risen_by_one = False
    for earlier, later in (pair for own in by_life for pair in zip(own, own[1:])):
        has_healed = any(may_heal[earlier.row : later.row + 1]) and later.number > marks[0].number
        if earlier.offset != later.offset and not has_healed:
            return _UNEVEN.format(earlier.number, later.number, counted(later.row - earlier.row, "step"))
        has_risen_by_one |= earlier.offset == later.offset
    is_start_unknown = first_life.start > 0 and first_number > 1
    if is_start_unknown or not (has_risen_by_one and by_life[-1]):
        return _TOO_SELDOM
    return array("q", (number - first_number for number in _numbers_backwards(lives, by_life)))[::-1]


def _numbers_backwards(lives: Sequence[range], marks: Sequence[Sequence[Mark]]) -> Iterator[int]:
    """Number each row from the last. A life that told none is taken to lead up to the next one."""
    offset = 0
    for life, own in zip(reversed(lives), reversed(marks)):
        unused = list(own)
        offset = unused[-1].offset if unused else offset
        for row in reversed(life):
            if unused and row <= unused[-1].row:
                offset = unused.pop().offset
            yield row + offset


def discarded_steps(numbers: Sequence[int]) -> bytes:
    """Flag each step whose number came again, or that led up to a start from nothing."""
    discarded, lowest_later = bytearray(len(numbers)), math.inf
    for row in reversed(range(len(numbers))):
        if 0 <= numbers[row] < lowest_later:
            lowest_later = numbers[row]
        else:
            discarded[row] = True
    return bytes(discarded)
