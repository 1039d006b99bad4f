"""Sorts points into curves and panels, and places each level on its axis. Nothing here draws."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bpfkit.common.format import shortened
from bpfkit.config.axes import Level, Numbers, Point, axis_of
from bpfkit.report.sweep.labels import with_unit
from bpfkit.report.sweep.levels import SWEEP, number_of
from bpfkit.report.sweep.study import OVER_SOCKETS, Study
from bpfkit.sweeps import grid

LONGEST_NAME = 80  # shorter ones are wrapped, and not cut
_LOG_FROM_RATIO = 8


class Panel(NamedTuple):
    title: str
    setting: Point  # the levels that its curves share
    curves: dict[str, Point]  # by label, the levels that make each


class Scale(NamedTuple):
    label: str
    places: dict[Level, float]  # from 0 to 1
    ticks: dict[Level, str]
    is_numeric: bool
    detached: tuple[Level, ...] = ()  # levels that have no true place on it
    is_log: bool = False


def curve_axes(study: Study) -> list[str]:
    """Name the axis whose levels are curves, and the one that takes its place in the figures against it.

    The first is that of the methods, or else the last one.
    """
    first = [study.method_axis] if study.method_axis else study.varied[-1:]
    return list(dict.fromkeys([*first, *study.varied]))[:2]


def panels_of(study: Study, *taken: str) -> list[Panel]:
    """Share out the axes that a figure has not taken for its own. One makes curves, and the rest panels."""
    of_curves = [axis for axis in curve_axes(study) if axis not in taken][:1]
    curves: dict[str, Point] = {}
    for levels in grid.combinations({axis: study.axes[axis] for axis in of_curves}):
        label = shortened(study.describe(levels), LONGEST_NAME)
        curves[f"{label} ({len(curves) + 1})" if label in curves else label] = levels
    return [
        Panel(shortened(study.describe_varied(setting), 2 * LONGEST_NAME), setting, curves)
        for setting in study.settings(*taken, *of_curves)
    ]


def _as_drawn(study: Study, axis: str) -> Numbers | None:
    return None if axis == SWEEP else axis_of(axis).as_drawn(study.axes[axis])


def ticks_of(study: Study, axis: str) -> tuple[str, dict[Level, str]]:
    """Word an axis: its label, with the unit, and its levels in that unit."""
    levels = study.axes[axis]
    if drawn := _as_drawn(study, axis):
        named = {
            at: study.labels.of_level(axis, at) or f"{number:.3g}" for at, number in drawn.by_level.items()
        }
        return with_unit(study.labels.of_axis(axis) or drawn.heading, drawn.unit), named
    largest = max((level for level in levels if isinstance(level, int | float)), default=0)
    unit, size = ("", 1) if axis == SWEEP else axis_of(axis).unit.scale_for(largest)
    ticks = {
        level: f"{level / size:.4g}"
        if unit and isinstance(level, int | float) and not study.labels.of_level(axis, level)
        else shortened(study.amount(axis, level), LONGEST_NAME).replace(
            f" {OVER_SOCKETS}", f"\n{OVER_SOCKETS}"
        )
        for level in levels
    }
    return with_unit(shortened(study.heading(axis), LONGEST_NAME), unit), ticks


def scale_of(study: Study, axis: str) -> Scale:
    """Place the levels of an axis.

    Numbers stand to scale, which is logarithmic over a wide range. No limit stands a step beyond the last
    number, and so does zero before the first on a logarithmic scale.
    """
    label, ticks = ticks_of(study, axis)
    levels = study.axes[axis]
    numbers = {level: number for level in levels if (number := number_of(axis, level)) is not None}
    if drawn := _as_drawn(study, axis):
        numbers = dict(reversed(drawn.by_level.items()))
        levels = list(numbers)
    finite = sorted(set(numbers.values()) - {math.inf})
    is_numeric = len(set(numbers.values())) == len(levels)
    detached = [level for level, number in numbers.items() if number == math.inf]
    if not is_numeric or len(finite) < 2:
        return Scale(label, _evenly(levels), ticks, is_numeric, tuple(detached))
    positive = [number for number in finite if number > 0]
    is_log = finite[0] >= 0 and len(positive) > 2 and positive[-1] >= _LOG_FROM_RATIO * positive[0]
    stretch: Callable[[float], float] = math.log if is_log else float
    to_scale = positive if is_log else finite
    step = max(1 / (len(levels) - 1), 0.22)
    start = step if len(to_scale) < len(finite) else 0
    end = 1 - step if detached else 1
    low, high = stretch(to_scale[0]), stretch(to_scale[-1])
    places = {
        level: start + (end - start) * (stretch(number) - low) / (high - low)
        if number in to_scale
        else float(number > 0)
        for level, number in numbers.items()
    }
    detached = [level for level, number in numbers.items() if number not in to_scale]
    return Scale(label + (", log scale" if is_log else ""), places, ticks, True, tuple(detached), is_log)


def _evenly(levels: Sequence[Level]) -> dict[Level, float]:
    return {level: at / (len(levels) - 1) for at, level in enumerate(levels)}
