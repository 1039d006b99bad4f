"""A metric, such as the loss, against time: a line for each run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpfkit.common.format import shortened
from bpfkit.records.metrics import MetricPoint
from bpfkit.records.run import Row
from bpfkit.report.sweep import targets
from bpfkit.report.sweep.curves import Panel
from bpfkit.report.sweep.drawing.sheet import (
    INK,
    PANEL_INCHES,
    Sheet,
    key,
    look,
    needs_log_scale,
    plain_log_ticks,
    wrapped,
)
from bpfkit.report.sweep.study import Study
from bpfkit.ui.figure_style import GREY

Logs = Mapping[str, Mapping[str, Sequence[MetricPoint]]]  # by run, then by metric

_TARGET: Any = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
_NOT_FINITE: Any = {"marker": "X", "linestyle": "", "markersize": 6, "markeredgewidth": 0, "clip_on": False}
_SHORT: Any = {"linestyle": "", "markerfacecolor": "white", "markeredgewidth": 0.8}


class _Line(NamedTuple):
    curve: int  # which of the panel's
    row: Row
    points: Sequence[MetricPoint]

    @property
    def first_not_finite(self) -> MetricPoint | None:
        return next((point for point in self.points if not math.isfinite(point.value)), None)


def training(study: Study, metric: str, panels: Sequence[Panel], logs: Logs) -> Figure:
    shown = [list(_lines(study, panel, metric, logs)) for panel in panels]
    every = [line for panel in shown for line in panel]
    bounds = [target.bound for target in study.targets if target.metric == metric]
    sheet = Sheet(len(panels), panel_inches=PANEL_INCHES if len(panels) == 1 else 2.0)
    is_log = _set_heights(sheet.panels[0], every, bounds)
    for axes, panel, lines in zip(sheet.panels, panels, shown, strict=True):
        for bound in bounds:
            axes.axhline(bound, **_TARGET)
        for line in lines:
            _draw(axes, line, has_target=bool(bounds))
        latest = max((line.points[-1].time_s for line in lines), default=0)
        axes.set(
            title=wrapped(panel.title, 30 if sheet.columns == 3 else 48),
            xlabel="Time (s)",
            xlim=(0, 1.04 * latest or 1),
        )
        axes.grid(axis="y")
    for axes in sheet.leftmost:
        axes.set_ylabel(shortened(metric, 30) + (", log scale" if is_log else ""))
    keys = {label: key(**look(at)) for at, label in enumerate(panels[0].curves) if label}
    sheet.add_legend(keys | _further_keys(every, has_target=bool(bounds)))
    return sheet.figure


def _lines(study: Study, panel: Panel, metric: str, logs: Logs) -> Iterator[_Line]:
    for at, levels in enumerate(panel.curves.values()):
        if repeats := study.at({**panel.setting, **levels}):
            for row in repeats.rows:
                if points := logs.get(row["run"], {}).get(metric):
                    yield _Line(at, row, points)


def _set_heights(axes: Axes, lines: Sequence[_Line], bounds: Sequence[float]) -> bool:
    """Set the vertical axis, and say whether it is logarithmic. A run that blows up may run off it."""
    heights = list(bounds)
    for line in lines:
        finite = [point.value for point in line.points if math.isfinite(point.value)]
        if finite:
            heights += [min(finite), finite[0] if line.first_not_finite else max(finite)]
    low, high = min(heights, default=0), max(heights, default=1)
    if needs_log_scale(heights):
        axes.set(yscale="log", ylim=(low / 1.2, high * 1.3))
        plain_log_ticks(axes.yaxis, low, high)
        return True
    room = 0.07 * (high - low or abs(high) or 1)
    axes.set_ylim(low - room, high + room)
    return False


def _draw(axes: Axes, line: _Line, *, has_target: bool) -> None:
    style = look(line.curve)
    times, values = [point.time_s for point in line.points], [point.value for point in line.points]
    dashes = "-" if line.row["valid"] else ":"
    dot = "." if len(times) == 1 else ""
    axes.plot(times, values, linestyle=dashes, marker=dot, color=style["color"], linewidth=0.8, alpha=0.8)
    if blown := line.first_not_finite:
        on_top = axes.get_xaxis_transform()
        axes.plot([blown.time_s], [1], transform=on_top, color=style["color"], zorder=5, **_NOT_FINITE)
    if has_target and targets.outcome_of(line.row) == targets.REACHED:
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
