"""The figures: the CDF of completion times, their mean against load, and demand and use over time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from bpfkit.common.format import counted
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.sim.scenario import SimResult
from bpfkit.ui.figure_style import COLOURS, MARKERS, figure_style, render

_DASHES = ("-", "--", ":", "-.")
_INCHES = (6.4, 3.4)


def write_figures(folder: Path, results: Sequence[SimResult], cluster: Capacity) -> list[Path]:
    """Write each figure as PNG and PDF. Of several loads, the CDF and the timeline show the highest."""
    loads = sorted({result.summary["load"] or 0 for result in results})
    busiest = [result for result in results if (result.summary["load"] or 0) == loads[-1]]
    title = counted(cluster.gpus, "GPU") + (f", {loads[-1]:g} jobs an hour" if loads[-1] else "")
    written = []
    with figure_style():
        figures = {"jct_cdf": _cdf(busiest, title), "timeline": _timeline(busiest, cluster, title)}
        if len(loads) > 1:
            figures["jct_vs_load"] = _against_load(results, counted(cluster.gpus, "GPU"))
        for name, figure in figures.items():
            figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
            for axes in figure.axes:
                axes.grid(visible=True)
            written += render(figure).write(folder, name)
    return written


def _cdf(results: Sequence[SimResult], title: str) -> Figure:
    figure = Figure(figsize=_INCHES, layout="constrained")
    axes = figure.subplots()
    unit, unit_s = _unit(min(result.summary["mean_jct_s"] for result in results))
    for result in results:
        axes.ecdf([outcome.jct_s / unit_s for outcome in result.outcomes], **_line(result, results))
    axes.set(xlabel=f"Completion time ({unit})", ylabel="Jobs finished", title=title, ylim=(0, 1.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _log_scale_if_wide(axes)
    return figure


def _against_load(results: Sequence[SimResult], title: str) -> Figure:
    figure = Figure(figsize=_INCHES, layout="constrained")
    axes = figure.subplots()
    unit, unit_s = _unit(min(result.summary["mean_jct_s"] for result in results))
    curves: dict[tuple[str, str], list[SimResult]] = {}
    for result in sorted(results, key=lambda result: result.summary["load"] or 0):
        curves.setdefault((result.summary["policy"], result.summary["allocation"]), []).append(result)
    for curve in curves.values():
        line = _line(curve[0], results)
        points = [(result.summary["load"], result.summary["mean_jct_s"] / unit_s) for result in curve]
        axes.plot(
            *zip(*points, strict=True),
            marker=MARKERS[_DASHES.index(line["linestyle"])],
            markersize=4,
            **line,
        )
    axes.set(
        xlabel="Load (jobs an hour)", ylabel=f"Mean completion time ({unit})", title=title, ylim=(0, None)
    )
    return figure


def _timeline(results: Sequence[SimResult], cluster: Capacity, title: str) -> Figure:
    panels = {
        "GPUs wanted": ("gpus_wanted", cluster.gpus),
        "GPUs in use": ("gpus", cluster.gpus),
        "Cores in use": ("cores", cluster.cores),
        "Memory in use": ("memory_gb", cluster.memory_gb),
    }
    figure = Figure(figsize=(6.4, 6), layout="constrained")
    column = figure.subplots(len(panels), sharex=True)
    unit, unit_s = _unit(max(result.timeline[-1].time_s for result in results) / 3)
    for axes, (label, (field, total)) in zip(column, panels.items(), strict=True):
        for result in results:
            times = [sample.time_s / unit_s for sample in result.timeline]
            shares = [getattr(sample, field) / total for sample in result.timeline]
            axes.plot(times, shares, linewidth=1, **_line(result, results))
        axes.set(ylabel=label, ylim=(0, None if field == "gpus_wanted" else 1.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    column[0].set_title(title)
    column[-1].set_xlabel(f"Time ({unit})")
    figure.align_ylabels()
    return figure


def _line(result: SimResult, results: Sequence[SimResult]) -> dict[str, Any]:
    """Style a curve: a dash for each allocation, and a colour for each policy if there are several."""
    policies = list(dict.fromkeys(other.summary["policy"] for other in results))
    allocations = list(dict.fromkeys(other.summary["allocation"] for other in results))
    policy, allocation = result.summary["policy"], result.summary["allocation"]
    dash = allocations.index(allocation)
    colour = policies.index(policy) if len(policies) > 1 else dash
    return {
        "label": f"{Path(policy).name}, {Path(allocation).name}",
        "color": COLOURS[colour % len(COLOURS)],
        "linestyle": _DASHES[dash % len(_DASHES)],
    }


def _log_scale_if_wide(axes: Axes) -> None:
    low, high = axes.dataLim.intervalx
    if low > 0 and high / low >= 10:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())


def _unit(typical_s: float) -> tuple[str, float]:
    """Choose the unit of an axis of time, and give its length in seconds."""
    for name, length_s in (("h", 3600), ("min", 60)):
        if typical_s >= 2 * length_s:
            return name, length_s
    return "s", 1
