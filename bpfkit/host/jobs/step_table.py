"""A rank's steps, held as a compact column for each key of its log, because a job may take millions."""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

from bpfkit.common.stats import percentile_of_sorted

if TYPE_CHECKING:
    from bpfkit.protocol.results import StepLine

_TYPES = "BHIqd"  # of arrays, from the narrowest
_WORDS = (None, "warmup", "profiled", "measured", "declared", "confirmed")  # a column holds their positions
_KEYS_OF_WORDS = ("phase", "basis")
_AT_ONCE = 2000


class Steps:
    def __init__(self, columns: Mapping[str, array[Any]], rows: Sequence[int]) -> None:
        self._columns = columns
        self._rows = rows

    @classmethod
    def of(cls, lines: Iterable[StepLine]) -> Steps:
        columns: dict[str, array[Any]] = {}
        count, unread = 0, iter(lines)
        while batch := list(islice(unread, _AT_ONCE)):
            for key in {key for line in batch for key in line} - columns.keys():
                columns[key] = array("B", bytes(count))
            for key, column in columns.items():
                values: list[Any] = [line.get(key) for line in batch]
                columns[key] = _extended(column, _numbers(key, values))
            count += len(batch)
        return cls(columns, range(count))

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, key: str) -> bool:
        """Tell whether any line of the rank's log has this key."""
        return key in self._columns

    def __getitem__(self, key: str) -> Sequence[Any]:
        """Give a number for each step. It is 0 where the log has none."""
        if key not in self._columns:
            return bytes(len(self))
        column, rows = self._columns[key], self._rows
        if isinstance(rows, range):
            return memoryview(column)[rows.start : rows.stop]
        return array(column.typecode, map(column.__getitem__, rows))

    def words(self, key: str) -> set[str | None]:
        return {_WORDS[position] for position in set(self[key])}

    def in_phase(self, phase: str) -> Steps:
        return self.where(self.flags("phase", phase))

    def flags(self, key: str, word: str) -> bytes:
        wanted = _WORDS.index(word)
        return bytes(position == wanted for position in self[key])

    def where(self, flags: Iterable[object]) -> Steps:
        rows = array("I", compress(self._rows, flags))
        has_no_gap = rows and rows[-1] - rows[0] == len(rows) - 1
        return Steps(self._columns, range(rows[0], rows[-1] + 1) if has_no_gap else rows)

    def rows(self, part: range) -> Steps:
        return Steps(self._columns, self._rows[part.start : part.stop])

    def after(self, count: int) -> Steps:
        return Steps(self._columns, self._rows[count:])

    def with_column(self, key: str, values: Iterable[float]) -> Steps:
        column = array("d", [0]) * len(self._columns["step"])
        for row, value in zip(self._rows, values):
            column[row] = value
        return Steps({**self._columns, key: column}, self._rows)

    @property
    def began(self) -> float:
        return float(self["end"][0] - self["ms"][0] / 1000)

    @property
    def ended(self) -> float:
        return float(self["end"][-1])


NO_STEPS = Steps.of([])


class Distribution:
    """Sorts many numbers a few at a time: as one list of Python's floats, they take five times the memory."""

    def __init__(self, values: Iterable[float]) -> None:
        unread, runs = iter(values), []
        while run := sorted(islice(unread, 50 * _AT_ONCE)):
            runs.append(array("d", run))
        self._ordered = array("d", heapq.merge(*runs))

    def percentile(self, percent: float) -> float:
        return percentile_of_sorted(self._ordered, percent)

    @property
    def median_low(self) -> float:
        return self._ordered[(len(self._ordered) - 1) // 2]

    @property
    def median(self) -> float:
        return (self.median_low + self._ordered[len(self._ordered) // 2]) / 2


def _numbers(key: str, values: Sequence[Any]) -> list[float]:
    return [_WORDS.index(value) if key in _KEYS_OF_WORDS else value or 0 for value in values]


def _extended(column: array[Any], values: Sequence[float]) -> array[Any]:
    """Add values to a column, which is widened if they do not fit."""
    try:
        column.extend(array(column.typecode, values))
    except (OverflowError, TypeError):
        return _extended(array(_TYPES[_TYPES.index(column.typecode) + 1], column), values)
    return column
