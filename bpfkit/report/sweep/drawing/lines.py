"""A measure against an axis: a curve for each method, their crossings, and the runs that missed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bpfkit.common.format import counted
from bpfkit.config.axes import Level, Point
from bpfkit.config.figures import Limits
from bpfkit.report.sweep.crossings import Crossing
from bpfkit.report.sweep.curves import Panel, Scale, scale_of
from bpfkit.report.sweep.drawing.dodging import dodged, side_by_side
from bpfkit.report.sweep.drawing.forecast import (
    PredictedCurve,
    draw_predicted,
    predicted_curve,
    predicted_keys,
)
from bpfkit.report.sweep.drawing.lettering import size_of
from bpfkit.report.sweep.drawing.looks import ALONE, Look, look_of, look_of_method
from bpfkit.report.sweep.drawing.misses import Missed, draw_strip, rows_for
from bpfkit.report.sweep.drawing.sheet import (
    INK,
    INVALID,
    Sheet,
    can_be_log,
    key,
    needs_log_scale,
    plain_log_ticks,
    within,
)
from bpfkit.report.sweep.labels import with_unit
from bpfkit.report.sweep.measures import Measure, Reading
from bpfkit.report.sweep.study import Study
from bpfkit.ui.figure_style import GREY, ORANGE

_LABEL_ROOM = 1.08  # above a predicted range, for its error
_MOST_MARKS_IN_A_COLUMN = 30
_MARK_POINTS = 5.5  # what a mark or a bar's cap takes, with a gap
_SHARE_OF_A_GAP = 0.7  # between two levels, that the marks of one may take
_FAR = 1e6  # times its mean: a bar that goes on beyond this would overflow a renderer
_RING: Any = {"marker": "o", "markersize": 9, "fillstyle": "none", "markeredgewidth": 0.8, "color": INK}
_HOLLOW: Any = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 0.8}


class _Curve(NamedTuple):
    readings: dict[Level, Reading]
    look: Look
    marks: dict[Level, Look]  # a lone curve across the methods has each one's own
    predicted: PredictedCurve | None
    places: dict[Level, float]  # once they are dodged
    crosses: dict[Level, float]  # the same for its invalid runs


def lines(
    study: Study, axis: str, measure: Measure, panels: Sequence[Panel], crossings: Sequence[Crossing]
) -> Figure:
    scale = scale_of(study, axis)
    shown = [[_curve(study, axis, measure, scale, one, own) for own in one.curves.values()] for one in panels]
    every = [curve for curves in shown for curve in curves]
    alone = len(panels[0].curves) == 1
    sheet = Sheet(study, len(panels), is_wide=len(shown[0]) * len(scale.places) > _MOST_MARKS_IN_A_COLUMN)
    is_log = _set_heights(sheet, measure, every, study.labels.limits(measure.name), may_be_log=not alone)
    rows = rows_for([one for curves in shown for one in _missed(curves, scale)])
    for axes, panel, curves in zip(sheet.panels, panels, shown, strict=True):
        _dodge(sheet, curves, scale)
        for curve in curves:
            _draw(axes, curve, scale)
            if curve.predicted:
                colour = ORANGE if alone else curve.look["color"]
                draw_predicted(axes, curve.predicted, colour, with_errors=alone)
        for crossing in crossings:
            if crossing.setting == panel.setting and study.method_axis:
                _crossing(
                    axes, crossing, dict(zip(study.axes[study.method_axis], curves, strict=True)), scale
                )
        _frame(sheet, axes, scale, measure)
        top = axes
        if rows:
            top = draw_strip(axes, _missed(curves, scale), rows, is_labelled=axes in sheet.leftmost)
        sheet.set_title(top, panel.title)
    sheet.set_ylabel(with_unit(measure.title, measure.unit) + (", log scale" if is_log else ""))
    keys = {
        label: key(**curve.look) for label, curve in zip(panels[0].curves, shown[0], strict=True) if label
    }
    keys |= _further_keys(every, has_crossings=bool(crossings))
    if predicted := [curve.predicted for curve in every if curve.predicted]:
        measured = {"measured": key(linestyle="", **ALONE)} if alone else {}
        keys = measured | keys | predicted_keys(study, predicted, ORANGE if alone else INK)
    return sheet.finish(keys)


def _curve(study: Study, axis: str, measure: Measure, scale: Scale, panel: Panel, own: Point) -> _Curve:
    levels = {**panel.setting, **own}
    found = {level: study.at({**levels, axis: level}) for level in study.axes[axis]}
    readings = {level: measure.read(repeats) for level, repeats in found.items() if repeats}
    look = look_of(study, own)
    marks = {level: look if own else look_of_method(study, {axis: level}) for level in readings}
    predicted = predicted_curve(study, axis, levels, scale) if measure.can_be_predicted else None
    return _Curve(readings, look, marks, predicted, {}, {})


def _missed(curves: Sequence[_Curve], scale: Scale) -> list[Missed]:
    return [
        Missed(at, scale.places[level], curve.look, one.misses)
        for at, curve in enumerate(curves)
        for level, one in curve.readings.items()
        if one.misses
    ]


def _further_keys(curves: Sequence[_Curve], *, has_crossings: bool) -> dict[str, Line2D]:
    readings = [one for curve in curves for one in curve.readings.values()]
    keys = {}
    if any(one.invalid or one.unmeasured for one in readings):
        keys["invalid run"] = key(color=INK, **INVALID)
    if any(one.misses and one.values for one in readings):
        keys["one repeat"] = key(color=INK, marker="o", **_HOLLOW)
    if has_crossings:
        keys["crossing"] = key(linewidth=0.7, **_RING)
    return keys


def _marked(one: Reading) -> list[float]:
    """List the heights at which a reading has marks."""
    return [*one.invalid, *([one.estimate.mean] if one.estimate else one.values)]


def _set_heights(
    sheet: Sheet, measure: Measure, curves: Sequence[_Curve], limits: Limits, *, may_be_log: bool
) -> bool:
    """Set the vertical axis, and say whether it is logarithmic.

    Two repeats can give an interval so wide that it would flatten the curve, so it may run off the panel.
    """
    axes = sheet.panels[0]
    readings = [one for curve in curves for one in curve.readings.values()]
    marks = [height for one in readings for height in _marked(one)]
    heights = [*marks, *([1.0] if measure.is_relative else [])]
    for predicted in filter(None, (curve.predicted for curve in curves)):
        heights += [_LABEL_ROOM * point.high_ms for point in predicted.line.values()]
    if measure.is_percent:
        limits = Limits(*(end and end / 100 for end in limits))
    is_log = may_be_log and not measure.is_percent and needs_log_scale(heights) and can_be_log(limits)
    ends = [end for one in readings if one.estimate for end in one.estimate[1:] if end is not None]
    highest = min(max([*heights, *ends], default=0), 2 * max(heights, default=0))
    if is_log:
        lowest = max(min([*heights, *ends]), min(heights) / 2)
        low, high = within(limits, lowest / 1.3, highest * 1.25)
        axes.set(yscale="log", ylim=(low, high))
        plain_log_ticks(axes.yaxis, low, high)
    else:
        low, high = within(limits, 0, 1.08 * highest or 1)
        axes.set_ylim(low, high)
        numbers = PercentFormatter(1, decimals=0) if measure.is_percent else StrMethodFormatter("{x:,.10g}")
        axes.yaxis.set_major_formatter(numbers)
    if not heights:
        axes.set_yticks([])
    if outside := sum(not low <= height <= high for height in marks):
        sheet.footnotes.append(f"The limits leave out {counted(outside, 'mark')}.")
    if any(not low <= end <= high for end in ends):
        sheet.footnotes.append("A bar without a cap goes on beyond the panel.")
    return is_log


def _dodge(sheet: Sheet, curves: Sequence[_Curve], scale: Scale) -> None:
    """Settle the curves' places. Numbers leave theirs only where two marks or bars would overprint."""
    step = _MARK_POINTS * (1 + 2 * _edge(scale)) / (sheet.width / sheet.columns - size_of(6))
    gaps = (b - a for a, b in itertools.pairwise(sorted(scale.places.values())))
    room = _SHARE_OF_A_GAP * min(max(min(gaps), step), 2.5 * _edge(scale))
    for level, place in scale.places.items():
        here = {at: curve.readings[level] for at, curve in enumerate(curves) if level in curve.readings}
        bottom = sheet.panels[0].get_ylim()[0]
        heights: dict[tuple[int, bool], list[float]] = {}  # by curve, and whether they are its crosses
        for at, one in here.items():
            heights[at, False] = [y for y in one.estimate or one.values if y is not None]
            heights[at, True] = [*one.invalid, *([bottom] if one.unmeasured else [])]
        spans = {which: _span(sheet, found) for which, found in heights.items() if found}
        if scale.is_numeric:
            shifts = dodged(spans, step, room)
        else:
            slots = sorted({*spans, *((at, False) for at in range(len(curves)))})
            shifts = dict(zip(slots, side_by_side(len(slots), 1.3 * step, room), strict=True))
        for at in here:
            curves[at].places[level] = place + shifts.get((at, False), 0)
            curves[at].crosses[level] = place + shifts.get((at, True), 0)


def _span(sheet: Sheet, heights: Sequence[float]) -> tuple[float, float]:
    """Find from where to where some marks are drawn, in shares of the panel's height."""
    stretch, (bottom, top) = _stretch(sheet.panels[0]), sheet.panels[0].get_ylim()
    low, high = (
        (stretch(min(max(y, bottom), top)) - stretch(bottom)) / (stretch(top) - stretch(bottom))
        for y in (min(heights), max(heights))
    )
    half_a_mark = _MARK_POINTS / 2 / sheet.least_height
    return low - half_a_mark, high + half_a_mark


def _stretch(axes: Axes) -> Callable[[float], float]:
    return math.log if axes.get_yscale() == "log" else float


def _draw(axes: Axes, curve: _Curve, scale: Scale) -> None:
    xs = curve.places
    ys = {level: one.estimate.mean if one.estimate else math.nan for level, one in curve.readings.items()}
    for _, alike in itertools.groupby(xs, key=curve.marks.__getitem__):
        levels = list(alike)
        reaches = zip(*(_reach(curve.readings[level]) for level in levels), strict=True)
        axes.errorbar(
            [xs[level] for level in levels],
            [ys[level] for level in levels],
            list(reaches),
            linestyle="",
            capsize=1.8,
            elinewidth=0.9,
            zorder=3,
            **curve.marks[levels[0]],
        )
    if scale.is_numeric and not curve.predicted:
        for pair in itertools.pairwise(xs):
            # A detached level is at no known distance from its neighbour, so the line to it is dotted.
            dashes = ":" if any(level in scale.detached for level in pair) else "-"
            axes.plot([xs[at] for at in pair], [ys[at] for at in pair], dashes, color=curve.look["color"])
    bottom, top = axes.get_ylim()
    for level, one in curve.readings.items():
        crosses = {"color": curve.marks[level]["color"], "zorder": 4, **INVALID}
        if one.misses and one.values:
            axes.plot([xs[level]] * len(one.values), one.values, **curve.marks[level], **_HOLLOW)
        if invalid := [y for y in one.invalid if bottom <= y <= top]:
            axes.plot([curve.crosses[level]] * len(invalid), invalid, **crosses)
        if one.unmeasured:
            axes.plot([curve.crosses[level]], [0], transform=axes.get_xaxis_transform(), **crosses)


def _reach(one: Reading) -> tuple[float, float]:
    """Find how far an interval reaches below its mean, and how far above."""
    if one.estimate is None or one.estimate.low is None or one.estimate.high is None:
        return math.nan, math.nan
    mean = one.estimate.mean
    return max(mean - one.estimate.low, 0), min(max(one.estimate.high - mean, 0), _FAR * mean)


def _crossing(axes: Axes, crossing: Crossing, curves: dict[Level, _Curve], scale: Scale) -> None:
    """Ring the place where the lines meet, on a bar between the two levels that bracket it."""
    stretch = _stretch(axes)
    first, second = curves[crossing.faster_at_low], curves[crossing.faster_at_high]
    ends = scale.places[crossing.low], scale.places[crossing.high]
    between = [
        (first.places[level], stretch(a.mean), second.places[level], stretch(b.mean))
        for level in first.readings
        if level in second.readings and min(ends) <= scale.places[level] <= max(ends)
        if (a := first.readings[level].estimate) and (b := second.readings[level].estimate)
    ]
    for (x0, y0, u0, v0), (x1, y1, u1, v1) in itertools.pairwise(between):
        if v0 > y0 and v1 <= y1:
            # How far the first line's ends are from the second line, which may have been dodged.
            before, after = ((x - u0) * (v1 - v0) - (y - v0) * (u1 - u0) for x, y in ((x0, y0), (x1, y1)))
            share = min(max(before / (before - after), 0), 1) if before != after else 0.5
            y = y0 + share * (y1 - y0)
            y = y if stretch is float else math.exp(y)
            axes.plot(ends, [y, y], color=INK, linewidth=0.5, marker="|", markeredgewidth=0.5, zorder=1.5)
            axes.plot([x0 + share * (x1 - x0)], [y], zorder=5, gid="crossing", **_RING)
            return


def _edge(scale: Scale) -> float:
    return 0.12 if scale.is_numeric else 0.5 / (len(scale.ticks) - 1)


def _frame(sheet: Sheet, axes: Axes, scale: Scale, measure: Measure) -> None:
    axes.set_xlim(-_edge(scale), 1 + _edge(scale))
    ticks = {scale.places[level]: text for level, text in scale.ticks.items()}
    sheet.set_xticks(axes, ticks, may_skip=scale.is_numeric)
    sheet.set_xlabel(axes, scale.label)
    axes.grid(axis="y")
    if measure.is_relative:
        axes.axhline(1, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
