"""Reads `--baseline`: the levels that the other points are set against."""

from pathlib import Path

from bpfkit.config.axes import Level, Point
from bpfkit.errors import InputError
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import Choice as Choice
from bpfkit.sweeps.choices import name_of, read_levels
from bpfkit.sweeps.journal import Journal, is_sweep


def read_baseline(choice: Choice, axes: grid.Axes) -> Point:
    baseline: dict[str, Level] = {}
    for axis, level in read_levels(choice, axes, "baseline"):
        if baseline.setdefault(axis, level) != level:
            raise InputError(f"the baseline has two levels of {name_of(axis)}; give one")
    return baseline


def check_baseline(choice: Choice | None, axes: grid.Axes, folder: Path) -> None:
    """Refuse a wrong baseline before a sweep runs. It may be a level that the sweep has from before."""
    if choice:
        earlier = Journal.open(folder).state.axes if is_sweep(folder) else {}
        known = {axis: grid.in_order([*earlier.get(axis, []), *levels]) for axis, levels in axes.items()}
        read_baseline(choice, known)
