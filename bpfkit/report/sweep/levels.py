"""The levels of a report's axes: which are the user's own, and which are numbers."""

from collections.abc import Iterable

from bpfkit.config.axes import Level, axis_of
from bpfkit.sweeps import grid

SWEEP = "sweep"  # the axis, and the column, that tells the sweeps of a combined report apart


def is_named(axis: str) -> bool:
    """Whether the levels are the user's own texts, as those of `--arg` are."""
    return axis == SWEEP or axis_of(axis).column != axis


def is_numeric(levels: Iterable[Level]) -> bool:
    return all(grid.as_number(level) is not None for level in levels)


def number_of(axis: str, level: Level) -> float | None:
    """Place a level on a scale. The name of a sweep has no place, even if it is a number."""
    return None if axis == SWEEP else grid.as_number(level)
