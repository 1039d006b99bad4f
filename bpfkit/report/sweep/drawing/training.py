"""A metric, such as the loss, against time: a line for each run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpfkit.common.format import shortened
from bpfkit.config.figures import Limits
from bpfkit.records.metrics import MetricPoint
from bpfkit.records.run import Row
from bpfkit.report.curves import broken, lone_places, restarts_of
from bpfkit.report.sweep import targets
from bpfkit.report.sweep.curves import LONGEST_NAME, Panel
from bpfkit.report.sweep.drawing.looks import Look, look_of
from bpfkit.report.sweep.drawing.sheet import (
    INK,
    Sheet,
    can_be_log,
    key,
    needs_log_scale,
    plain_log_ticks,
    within,
)
from bpfkit.report.sweep.labels import TIME, with_unit
from bpfkit.report.sweep.study import Study
from bpfkit.ui.figure_style import GREY

Logs = Mapping[str, Mapping[str, Sequence[MetricPoint]]]  # by run, then by metric

_TARGET: Any = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
_NOT_FINITE: Any = {"marker": "X", "linestyle": "", "markersize": 6, "markeredgewidth": 0, "clip_on": False}
_SHORT: Any = {"linestyle": "", "markerfacecolor": "white", "markeredgewidth": 0.8}


class _Line(NamedTuple):
    look: Look
    row: Row
    points: Sequence[MetricPoint]
    restarts_s: Sequence[float]  # of its rank

    @property
    def first_not_finite(self) -> MetricPoint | None:
        return next((point for point in self.points if not math.isfinite(point.value)), None)


def training(study: Study, metric: str, panels: Sequence[Panel], logs: Logs) -> Figure:
    shown = [list(_lines(study, panel, metric, logs)) for panel in panels]
    every = [line for panel in shown for line in panel]
    bounds = [target.bound for target in study.targets if target.metric == metric]
    sheet = Sheet(study, len(panels))
    is_log = _set_heights(sheet.panels[0], every, bounds, study.labels.limits_of_metric(metric))
    latest = max((line.points[-1].time_s for line in every), default=0)
    times = within(study.labels.limits(TIME), 0, 1.04 * latest or 1)
    for axes, panel, lines in zip(sheet.panels, panels, shown, strict=True):
        axes.set_xlim(times)
        axes.locator_params(axis="x", nbins="auto", steps=[1, 2, 5, 10])
        for bound in bounds:
            axes.axhline(bound, **_TARGET)
        for line in lines:
            _draw(axes, line, has_target=bool(bounds))
        sheet.set_title(axes, panel.title)
        sheet.set_xlabel(axes, with_unit(study.labels.of_measure(TIME) or "Time", "s"))
        axes.grid(axis="y")
    sheet.set_ylabel(
        shortened(study.labels.of_metric(metric), LONGEST_NAME) + (", log scale" if is_log else "")
    )
    keys = {label: key(**look_of(study, levels)) for label, levels in panels[0].curves.items() if label}
    return sheet.finish(keys | _further_keys(every, has_target=bool(bounds)))


def _lines(study: Study, panel: Panel, metric: str, logs: Logs) -> Iterator[_Line]:
    for levels in panel.curves.values():
        if repeats := study.at({**panel.setting, **levels}):
            for row in repeats.rows:
                if points := logs.get(row["run"], {}).get(metric):
                    restarts_s = restarts_of(study.run_named(row["run"]), metric)
                    yield _Line(look_of(study, levels), row, points, restarts_s)


def _set_heights(axes: Axes, lines: Sequence[_Line], bounds: Sequence[float], limits: Limits) -> bool:
    """Set the vertical axis, and say whether it is logarithmic. A run that blows up may run off it."""
    heights = list(bounds)
    for line in lines:
        finite = [point.value for point in line.points if math.isfinite(point.value)]
        if finite:
            heights += [min(finite), finite[0] if line.first_not_finite else max(finite)]
    low, high = min(heights, default=0), max(heights, default=1)
    if needs_log_scale(heights) and can_be_log(limits):
        axes.set(yscale="log", ylim=within(limits, low / 1.2, high * 1.3))
        plain_log_ticks(axes.yaxis, *axes.get_ylim())
        return True
    room = 0.07 * (high - low or abs(high) or 1)
    axes.set_ylim(within(limits, low - room, high + room))
    axes.ticklabel_format(useOffset=False)
    return False


def _draw(axes: Axes, line: _Line, *, has_target: bool) -> None:
    style = line.look
    times, values = broken(line.points, line.restarts_s)
    dashes = "-" if line.row["valid"] else ":"
    dots: Any = {"marker": ".", "markevery": lone} if (lone := lone_places(values)) else {}
    axes.plot(times, values, linestyle=dashes, color=style["color"], linewidth=0.8, alpha=0.8, **dots)
    first, last = axes.get_xlim()
    if (blown := line.first_not_finite) and first <= blown.time_s <= last:
        on_top = axes.get_xaxis_transform()
        axes.plot([blown.time_s], [1], transform=on_top, color=style["color"], zorder=5, **_NOT_FINITE)
    if has_target and line.row["valid"] and targets.outcome_of(line.row) == targets.REACHED:
        there = min(line.points, key=lambda point: abs(point.time_s - line.row[targets.TIME]))
        axes.plot([there.time_s], [there.value], zorder=4, **style)
    elif has_target and targets.outcome_of(line.row) == targets.NOT_REACHED:
        axes.plot(times[-1:], values[-1:], zorder=4, **style, **_SHORT)


def _further_keys(lines: Sequence[_Line], *, has_target: bool) -> dict[str, Line2D]:
    keys = {"target": key(**_TARGET)} if has_target else {}
    if has_target and any(targets.outcome_of(line.row) == targets.NOT_REACHED for line in lines):
        keys["not reached"] = key(color=INK, marker="o", **_SHORT)
    if blown := {targets.format_metric(point.value) for line in lines if (point := line.first_not_finite)}:
        keys[" or ".join(sorted(blown))] = key(color=INK, **_NOT_FINITE)
    if not all(line.row["valid"] for line in lines):
        keys["invalid run"] = key(color=INK, linestyle=":", linewidth=0.8)
    return keys
