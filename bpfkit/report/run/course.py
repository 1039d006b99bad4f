"""A run's course over time: its events above its throughput and its metrics. This loads matplotlib.

All times count from the timeline's origin, which the result has on each host's own clock.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bpfkit.common.format import shortened
from bpfkit.config.figures import PAGE_INCHES
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.timeline import ProvenEvent
from bpfkit.records.emulation import remark_on
from bpfkit.records.run import Run
from bpfkit.report.curves import broken, lone_places
from bpfkit.report.sweep.drawing.sheet import INK, SMALL, needs_log_scale, plain_log_ticks
from bpfkit.traces.analysis import Analysis
from bpfkit.ui.figure_style import BLUE, GREY, VERMILION, Images, figure_style, render

NAME = "timeline"
CAPTION = (
    "The run over time. Throughput is a mean over the ranks, and counts repeated steps too. "
    "A metric's line is broken where its rank was started again."
)
_MOST_BINS = 240
_STEPS_IN_A_BIN = 2
_MOST_LANES = 8
_MOST_GUIDES = 24  # more lines through the panels would hide the curves
_MOST_METRICS = 3
_LONGEST_LABEL = 28
_LANE_INCHES, _PANEL_INCHES, _TEXT_INCHES = 0.17, 1.25, 0.75
_RESTART = "restart"

Floats = NDArray[np.float64]


class _Mark(NamedTuple):
    began_s: float
    ended_s: float


def draw(analysis: Analysis) -> Images:
    with figure_style():
        return render(course(analysis))


def course(analysis: Analysis) -> Figure:
    run = analysis.run
    assert run
    edges, rates = throughput(analysis)
    happened = [event for event in run.result.get("events", []) if event["happened_s"] is not None]
    restarts_s = run.result.get("restarted_s", [])
    end_s = max([edges[-1], *restarts_s, *(event["happened_s"] or 0 for event in happened)])
    lanes = _lanes([event for event in happened if event["source"] != "trace"], restarts_s, end_s)
    metrics = _metrics(analysis)
    has_trace = bool(run.record["job"]["bandwidth_trace"])

    inches = [_LANE_INCHES * len(lanes)] if lanes else []
    inches += [_PANEL_INCHES] * (has_trace + 1 + len(metrics))
    figure = Figure(figsize=(PAGE_INCHES, sum(inches) + _TEXT_INCHES), layout="constrained")
    panels = list(figure.subplots(len(inches), sharex=True, height_ratios=inches, squeeze=False).flat)
    panels[-1].set(xlim=(0, 1.005 * end_s), xlabel="Time since the first step (s)")
    if lanes:
        _draw_lanes(panels.pop(0), lanes)
    for axes in panels:
        axes.grid(axis="y")
        _draw_guides(axes, lanes)
    if has_trace:
        _draw_trace(panels.pop(0), run, happened, end_s)
    _draw_throughput(panels.pop(0), run, edges, rates)
    for axes, name in zip(panels, metrics, strict=True):
        _draw_metric(axes, analysis, name)
    if remark := remark_on([run.emulated]):
        figure.supxlabel(remark, fontsize=8 * SMALL, color="#555555", wrap=True)
    figure.align_ylabels()
    return figure


def throughput(analysis: Analysis) -> tuple[Floats, Floats]:
    """Give the edges of some stretches of time, and the mean rank's steps a second in each.

    A step's work is spread over its own length, so the time between two steps has none.
    """
    run = analysis.run
    assert run
    spans = []
    for rank, log in analysis.step_logs.items():
        if (origin := run.result["origins"].get(run.host_of(rank) or "")) is not None:
            ends = np.array([step.end for step in log]) - origin
            spans.append(np.column_stack([ends - np.array([step.ms for step in log]) / 1000, ends]))
    last_s = max((own[-1, 1] for own in spans), default=0)
    if last_s <= 0:
        return np.array([0.0, 1.0]), np.zeros(1)
    usual_s = float(np.median(np.concatenate([own[:, 1] - own[:, 0] for own in spans])))
    bins = int(np.clip(last_s / max(_STEPS_IN_A_BIN * usual_s, 1e-9), 1, _MOST_BINS))
    edges = np.linspace(0, last_s, bins + 1)
    kills_s = [one["happened_s"] or 0 for one in run.result.get("events", []) if one["name"] == "kill"]
    edges = np.union1d(edges, np.minimum(kills_s, last_s))  # or work from before a kill would show after it
    done = sum(
        np.interp(edges, np.maximum.accumulate(own.ravel()), (np.arange(own.size) + 1) // 2) for own in spans
    )
    return edges, np.diff(done) / np.diff(edges) / max(run.rank_count, len(spans))


def _lanes(
    events: Sequence[ProvenEvent], restarts_s: Sequence[float], end_s: float
) -> dict[str, list[_Mark]]:
    """Give each event's wording a lane, or with too many of those, each sort of event."""
    labels = [event["what"].partition(" for ")[0] for event in events]
    if len(set(labels)) > _MOST_LANES:
        labels = [event["name"] for event in events]
    lanes = defaultdict(list)
    for label, event in zip(labels, events, strict=True):
        began_s = event["happened_s"] or 0
        lasting_s = began_s if event["name"] == "kill" else end_s
        lanes[label].append(_Mark(began_s, event["ended_s"] or lasting_s))
    restarts = {_RESTART: [_Mark(at, at) for at in restarts_s]} if restarts_s else {}
    return dict(sorted(lanes.items())) | restarts


def _colour(lane: str) -> str:
    return INK if lane == _RESTART else VERMILION


def _draw_lanes(axes: Axes, lanes: dict[str, list[_Mark]]) -> None:
    for row, (label, marks) in enumerate(lanes.items()):
        colour = _colour(label)
        bars = [(mark.began_s, mark.ended_s - mark.began_s) for mark in marks]
        axes.broken_barh(bars, (row - 0.3, 0.6), color=colour, alpha=0.35, linewidth=0)
        width = 1.2 if len(marks) <= _MOST_GUIDES else 0.5
        axes.vlines([mark.began_s for mark in marks], row - 0.3, row + 0.3, color=colour, linewidth=width)
    axes.set_yticks(range(len(lanes)), [shortened(label, _LONGEST_LABEL) for label in lanes])
    axes.set_ylim(len(lanes) - 0.5, -0.5)
    axes.grid(axis="y")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _draw_guides(axes: Axes, lanes: dict[str, list[_Mark]]) -> None:
    if sum(map(len, lanes.values())) <= _MOST_GUIDES:
        for label, marks in lanes.items():
            dashes = ":" if label == _RESTART else "-"
            for mark in marks:
                axes.axvline(mark.began_s, color=_colour(label), linestyle=dashes, linewidth=0.6, alpha=0.6)


def _draw_trace(axes: Axes, run: Run, happened: Sequence[ProvenEvent], end_s: float) -> None:
    """Draw each rate from the time at which it really took hold."""
    trace = run.record["job"]["bandwidth_trace"]
    assert trace
    changes = sorted(
        (one["happened_s"] or 0, one["value"] or 0) for one in happened if one["source"] == "trace"
    )
    times, rates = zip((0.0, trace["parts"][0][1]), *changes, strict=True)
    unit, size = BANDWIDTH.unit.scale_for(max(rates))
    axes.stairs(np.array(rates) / size, [*times, end_s], baseline=None, color=INK, linewidth=0.7)
    axes.set(ylim=(0, 1.08 * max(rates) / size), ylabel=f"Bandwidth\n({unit})")


def _draw_throughput(axes: Axes, run: Run, edges: Floats, rates: Floats) -> None:
    batch = run.result.get("global_batch_size") if run.result.get("samples_per_s") else None
    heights = rates * (batch or 1)
    axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.18, linewidth=0)
    axes.stairs(heights, edges, baseline=None, color=BLUE, linewidth=0.9, clip_on=False, zorder=3)
    top = float(heights.max())
    if pace_ms := run.result.get("undisturbed_step_ms"):
        pace = 1000 / pace_ms * (batch or 1)
        top = max(top, pace)
        axes.axhline(pace, color=GREY, linestyle="--", linewidth=0.7, label="undisturbed pace")
        axes.legend(loc="upper right", borderaxespad=0, borderpad=0)
    axes.set(ylim=(0, 1.25 * top or 1), ylabel=f"Throughput\n({'samples' if batch else 'steps'}/s)")


def _metrics(analysis: Analysis) -> list[str]:
    """Choose the target's metric, then the losses, then the others. A step's number is none of the job's."""
    assert analysis.run
    until = analysis.run.record["job"]["until"]

    def rank(name: str) -> tuple[bool, bool]:
        return not (until and until["metric"] == name), not re.search("(?i)loss", name)

    names = (name for name, points in analysis.curves.items() if points and name != "step")
    return sorted(names, key=rank)[:_MOST_METRICS]


def _draw_metric(axes: Axes, analysis: Analysis, name: str) -> None:
    assert analysis.run
    metric = analysis.run.result["metrics"][name]
    births = [step.born for step in analysis.step_logs.get(metric["rank"], []) if step.born]
    times, values = broken(analysis.curves[name], [born - metric["origin"] for born in births[1:]])
    shift_s = metric["origin"] - analysis.run.result["origins"].get(metric["host"], metric["origin"])
    axes.plot(
        np.array(times) + shift_s,
        values,
        color=BLUE,
        linewidth=0.8,
        marker=".",
        markevery=lone_places(values),
    )
    finite = [value for value in values if math.isfinite(value)]
    label = shortened(name, 18)
    if needs_log_scale(finite):
        axes.set(yscale="log")
        plain_log_ticks(axes.yaxis, min(finite), max(finite))
        label += "\n(log scale)"
    axes.set_ylabel(label)
