"""The figures with a row for each point: the spread of its repeats, and the breakdown of its step."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bpfkit.common.format import format_number, shortened
from bpfkit.report.sweep.drawing.sheet import COLUMN_INCHES, PAGE_INCHES, PANEL_INCHES, look, wrapped
from bpfkit.report.sweep.measures import Measure
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import WITHHELD
from bpfkit.sweeps.results import Repeats
from bpfkit.ui.figure_style import BLUE, GREY, ORANGE

_PARTS = {
    "compute_ms": ("compute", BLUE),
    "exposed_comm_ms": ("exposed communication", ORANGE),
    "idle_ms": ("idle", "#BFC6D0"),
}


def spread(study: Study, measure: Measure, points: Sequence[Repeats]) -> Figure:
    """Draw each repeat against its point's mean, since the means may lie too far apart to show it."""
    figure, axes = _rows(study, points)
    method = study.method_axis
    means, widest = [], 0.0
    for at, repeats in enumerate(points):
        reading = measure.read(repeats)
        if not reading.estimate or not reading.estimate.mean:
            why = WITHHELD if reading.is_withheld else "no valid run"
            means.append(str(reading.misses) if reading.misses else why)
            continue
        means.append(f"{format_number(reading.estimate.mean)} {measure.unit}")
        offsets = [value / reading.estimate.mean - 1 for value in reading.values]
        widest = max(widest, *map(abs, offsets))
        style = look(study.axes[method].index(repeats.point[method]) if method else 0)
        axes.plot(offsets, [at] * len(offsets), linewidth=0.6, fillstyle="none", **style)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    edge = max(1.15 * widest, 0.01)
    label = wrapped(f"{measure.title}: each repeat against the mean", 12 * int(figure.get_figwidth()))
    axes.set(xlabel=label, xlim=(-edge, edge))
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(range(len(points)), means)
    beside.tick_params(length=0)
    beside.spines[:].set_visible(False)
    return figure


def breakdown(study: Study) -> Figure:
    points = [repeats for repeats in study.points if repeats.values("compute_ms")]
    figure, axes = _rows(study, points)
    reached = [0.0] * len(points)
    for column, (label, colour) in _PARTS.items():
        means = [found.mean if (found := repeats.estimate(column)) else 0 for repeats in points]
        axes.barh(range(len(points)), means, 0.65, left=reached, label=label, color=colour)
        reached = [before + mean for before, mean in zip(reached, means, strict=True)]
    axes.set(xlabel="Time per step (ms)", xlim=(0, 1.04 * max(reached) or 1))
    figure.legend(loc="outside upper center", ncols=len(_PARTS), handlelength=1)
    return figure


def _rows(study: Study, points: Sequence[Repeats]) -> tuple[Figure, Axes]:
    shown = study.varied or list(study.axes)
    if len(shown) == 1:
        names = [study.amount(shown[0], repeats.point[shown[0]]) for repeats in points]
    else:
        names = [study.describe({axis: r.point[axis] for axis in shown}) or "the job" for r in points]
    names = [shortened(name, 60) for name in names]
    width = COLUMN_INCHES if max(map(len, names)) <= 20 else PAGE_INCHES
    figure = Figure(figsize=(width, max(PANEL_INCHES, 0.8 + 0.17 * len(points))), layout="constrained")
    axes = figure.add_subplot()
    axes.set_yticks(range(len(points)), names)
    axes.set_ylabel(shortened(study.heading(shown[0]), 40) if len(shown) == 1 else "")
    axes.set_ylim(len(points) - 0.5, -0.5)
    axes.grid(axis="x")
    return figure, axes
