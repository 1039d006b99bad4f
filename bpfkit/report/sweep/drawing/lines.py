"""A measure against an axis: a curve for each method, their crossings, and the runs that missed."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from bpfkit.config.axes import Level, Point
from bpfkit.report.sweep.crossings import Crossing
from bpfkit.report.sweep.curves import Panel, Scale, scale_of
from bpfkit.report.sweep.drawing.forecast import (
    PredictedCurve,
    draw_predicted,
    predicted_curve,
    predicted_keys,
)
from bpfkit.report.sweep.drawing.sheet import (
    INK,
    INVALID,
    PANEL_INCHES,
    Sheet,
    key,
    look,
    needs_log_scale,
    plain_log_ticks,
    wrapped,
)
from bpfkit.report.sweep.measures import Measure, Reading
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import DIVERGED, NOT_REACHED, WITHHELD, Misses
from bpfkit.ui.figure_style import GREY, ORANGE, VERMILION

Curve = dict[Level, Reading]

_CHARACTERS_ACROSS = 44
_STRIP_INCHES = 0.23
_LABEL_ROOM = 1.04  # above a predicted range, for its error
_RING: Any = {"marker": "o", "markersize": 9, "fillstyle": "none", "markeredgewidth": 0.8, "color": INK}
_HOLLOW: Any = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 0.8}
_COUNTS: dict[str, Callable[[Misses], int]] = {
    NOT_REACHED: lambda misses: misses.not_reached,
    DIVERGED: lambda misses: misses.diverged,
    WITHHELD: lambda misses: misses.withheld,
}


def lines(
    study: Study, axis: str, measure: Measure, panels: Sequence[Panel], crossings: Sequence[Crossing]
) -> Figure:
    def curve_of(levels: Point) -> Curve:
        found = {level: study.at({**levels, axis: level}) for level in study.axes[axis]}
        return {level: measure.read(repeats) for level, repeats in found.items() if repeats}

    def predicted_of(levels: Point) -> PredictedCurve | None:
        return predicted_curve(study, axis, levels, scale) if measure.can_be_predicted else None

    scale = scale_of(study, axis)
    predicted = [
        [predicted_of({**panel.setting, **own}) for own in panel.curves.values()] for panel in panels
    ]
    all_predicted = [curve for curves in predicted for curve in curves if curve]
    alone = len(panels[0].curves) == 1
    shown = [[curve_of({**panel.setting, **own}) for own in panel.curves.values()] for panel in panels]
    readings = [reading for curves in shown for curve in curves for reading in curve.values()]
    missed = [name for name, count in _COUNTS.items() if any(count(one.misses) for one in readings)]
    sheet = Sheet(len(panels), panel_inches=PANEL_INCHES + _STRIP_INCHES * len(missed))
    is_log = _set_heights(sheet.panels[0], measure, readings, all_predicted, may_be_log=not alone)
    for axes, panel, curves, forecasts in zip(sheet.panels, panels, shown, predicted, strict=True):
        for at, (curve, forecast) in enumerate(zip(curves, forecasts, strict=True)):
            # Side by side where no line joins them, so that one curve's bars do not hide another's.
            shift = 0 if scale.is_numeric else _shift(at, len(curves))
            _curve(axes, curve, scale, look(at), shift, alone=alone, is_joined=not forecast)
            if forecast:
                draw_predicted(axes, forecast, ORANGE if alone else look(at)["color"], with_errors=alone)
        for crossing in crossings:
            if crossing.setting == panel.setting and study.method_axis:
                by_method = dict(zip(study.axes[study.method_axis], curves, strict=True))
                _crossing(axes, crossing, by_method, scale, is_log=is_log)
        _frame(axes, scale, measure, _CHARACTERS_ACROSS * (1 if sheet.columns < 3 else 0.7))
        top = _misses(axes, curves, scale, missed, is_labelled=axes in sheet.leftmost) if missed else axes
        top.set_title(wrapped(panel.title, 30 if sheet.columns == 3 else 48))
    for axes in sheet.leftmost:
        axes.set_ylabel(wrapped(measure.label, 30) + (",\nlog scale" if is_log else ""))
    keys = _keys(panels[0].curves, readings, has_crossings=bool(crossings))
    if all_predicted:
        measured = {"measured": key(linestyle="", **look(0))} if alone else {}
        keys = measured | keys | predicted_keys(study, all_predicted, ORANGE if alone else INK)
    sheet.add_legend(keys)
    return sheet.figure


def _keys(labels: Iterable[str], readings: Sequence[Reading], *, has_crossings: bool) -> dict[str, Line2D]:
    keys = {label: key(**look(at)) for at, label in enumerate(labels) if label}
    if any(one.invalid or one.unmeasured for one in readings):
        keys["invalid run"] = key(color=INK if keys else VERMILION, **INVALID)
    if any(one.misses and one.values for one in readings):
        keys["one repeat"] = key(color=INK, marker="o", **_HOLLOW)
    if has_crossings:
        keys["crossing"] = key(linewidth=0.7, **_RING)
    return keys


def _shift(at: int, count: int) -> float:
    return min(0.055, 0.2 / count) * (at - (count - 1) / 2)


def _set_heights(
    axes: Axes,
    measure: Measure,
    readings: Sequence[Reading],
    predicted: Sequence[PredictedCurve],
    *,
    may_be_log: bool,
) -> bool:
    """Set the vertical axis, and say whether it is logarithmic.

    Two repeats can give an interval so wide that it would flatten the curve, so it may run off the top.
    """
    heights = [1.0] if measure.is_relative else []
    heights += [_LABEL_ROOM * point.high_ms for curve in predicted for point in curve.line.values()]
    for one in readings:
        heights += one.invalid
        if one.estimate:
            mean, _, high = one.estimate
            heights += [mean, min(high or mean, 2 * mean)]
        else:
            heights += one.values
    if may_be_log and not measure.is_percent and needs_log_scale(heights):
        axes.set(yscale="log", ylim=(min(heights) / 1.4, max(heights) * 1.25))
        plain_log_ticks(axes.yaxis, min(heights), max(heights))
        return True
    axes.set_ylim(0, 1.08 * max(heights, default=0) or 1)
    numbers = PercentFormatter(1, decimals=0) if measure.is_percent else StrMethodFormatter("{x:,.10g}")
    axes.yaxis.set_major_formatter(numbers)
    if not heights:
        axes.set_yticks([])
    return False


def _curve(
    axes: Axes,
    curve: Curve,
    scale: Scale,
    style: dict[str, Any],
    shift: float,
    *,
    alone: bool,
    is_joined: bool,
) -> None:
    xs = {level: scale.places[level] + shift for level in curve}
    ys = {level: one.estimate.mean if one.estimate else math.nan for level, one in curve.items()}
    margins = [(one.estimate.margin if one.estimate else None) or math.nan for one in curve.values()]
    axes.errorbar([*xs.values()], [*ys.values()], margins, linestyle="", capsize=2, elinewidth=0.9, **style)
    if scale.is_numeric and is_joined:
        for pair in itertools.pairwise(curve):
            # A detached level is at no known distance from its neighbour, so the line to it is dotted.
            dashes = ":" if any(level in scale.detached for level in pair) else "-"
            axes.plot(
                [xs[level] for level in pair], [ys[level] for level in pair], dashes, color=style["color"]
            )
    crosses = {"color": VERMILION if alone else style["color"], "zorder": 4, **INVALID}
    for level, one in curve.items():
        if one.misses and one.values:
            axes.plot([xs[level]] * len(one.values), one.values, **style, **_HOLLOW)
        if one.invalid:
            axes.plot([xs[level]] * len(one.invalid), one.invalid, **crosses)
        if one.unmeasured:
            axes.plot([xs[level]], [0], transform=axes.get_xaxis_transform(), **crosses)


def _crossing(axes: Axes, crossing: Crossing, curves: dict[Level, Curve], scale: Scale, is_log: bool) -> None:
    """Ring the place where the lines meet, on a bar between the two levels that bracket it."""
    stretch: Callable[[float], float] = math.log if is_log else float
    first, second = curves[crossing.faster_at_low], curves[crossing.faster_at_high]
    ends = scale.places[crossing.low], scale.places[crossing.high]
    between = [
        (scale.places[level], stretch(a.mean), stretch(b.mean) - stretch(a.mean))
        for level in first
        if level in second and ends[0] <= scale.places[level] <= ends[1]
        if (a := first[level].estimate) and (b := second[level].estimate)
    ]
    for (x0, y0, gap0), (x1, y1, gap1) in itertools.pairwise(between):
        if gap0 > 0 >= gap1:
            share = gap0 / (gap0 - gap1)
            y = math.exp(y0 + share * (y1 - y0)) if is_log else y0 + share * (y1 - y0)
            axes.plot(ends, [y, y], color=INK, linewidth=0.5, marker="|", markeredgewidth=0.5, zorder=1.5)
            axes.plot([x0 + share * (x1 - x0)], [y], zorder=5, gid="crossing", **_RING)
            return


def _misses(
    axes: Axes, curves: Sequence[Curve], scale: Scale, rows: Sequence[str], is_labelled: bool
) -> Axes:
    """Add a strip above a panel, off its scale, that counts the repeats which have no time."""
    corner = ScaledTranslation(0, 1, axes.transAxes)  # type: ignore[arg-type]  # the stubs are too narrow
    inches_above = axes.figure.dpi_scale_trans + corner
    place = blended_transform_factory(axes.transAxes, inches_above)
    strip = axes.inset_axes((0, 0.04, 1, _STRIP_INCHES * len(rows)), transform=place, facecolor="#F1F1F1")
    strip.set(xlim=axes.get_xlim(), ylim=(-0.5, len(rows) - 0.5), xticks=[])
    strip.set_yticks(range(len(rows)), rows if is_labelled else [""] * len(rows), fontsize=6.5)
    strip.tick_params(length=0)
    strip.spines[:].set_visible(False)
    for at, curve in enumerate(curves):
        for (level, one), (row, name) in itertools.product(curve.items(), enumerate(rows)):
            if count := _COUNTS[name](one.misses):
                x = scale.places[level] + _shift(at, len(curves))
                strip.plot([x], [row + 0.2], clip_on=False, **look(at))
                strip.text(
                    x, row - 0.22, f"{count}/{one.misses.runs}", ha="center", va="center", fontsize=5.5
                )
    return strip


def _frame(axes: Axes, scale: Scale, measure: Measure, room: float) -> None:
    """Draw the ticks, labels and grid. `room` is how many characters fit along the axis."""
    widths = {level: max(map(len, text.split("\n"))) for level, text in scale.ticks.items()}
    is_slanted = not scale.is_numeric and max(widths.values()) * len(widths) > room
    labels = []
    taken_up_to = -math.inf
    for level, text in scale.ticks.items():
        half = (widths[level] + 1) / room / 2
        fits = not scale.is_numeric or level in scale.detached or scale.places[level] - half >= taken_up_to
        labels.append(text if fits else "")
        if fits:
            taken_up_to = scale.places[level] + half
    slant: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    axes.set_xticks([scale.places[level] for level in scale.ticks], labels, **slant)
    edge = 0.09 if scale.is_numeric else 0.5 / (len(scale.ticks) - 1)
    axes.set(xlabel=scale.label, xlim=(-edge, 1 + edge))
    axes.grid(axis="y")
    if measure.is_relative:
        axes.axhline(1, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
