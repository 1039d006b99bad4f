"""Which levels of a report's axes are numbers."""

from collections.abc import Iterable

from bpfkit.config.axes import Level
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import SWEEP as SWEEP


def is_numeric(levels: Iterable[Level]) -> bool:
    return all(grid.as_number(level) is not None for level in levels)


def number_of(axis: str, level: Level) -> float | None:
    """Place a level on a scale. The name of a sweep has no place, even if it is a number."""
    return None if axis == SWEEP else grid.as_number(level)
