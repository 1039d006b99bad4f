"""A sweep's figures, each as wide as a column of a two-column paper, with its fonts embedded."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bpfkit.common.format import printable, shortened
from bpfkit.report.sweep.curves import (
    CurvePoint,
    Metric,
    Panels,
    Scale,
    heading,
    metrics,
    panels_of,
    scale_of,
)
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Results
from bpfkit.ui.figure_style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    ORANGE,
    VERMILION,
    Images,
    figure_style,
    render,
)

COLUMN_INCHES = 3.4
PAGE_INCHES = 7.0
PANEL_INCHES = 2.3
MOST_PANELS = 24
MOST_BARS = 32
_CHARACTERS_ACROSS = 44
_PARTS = {
    "compute_ms": ("compute", BLUE),
    "exposed_comm_ms": ("exposed communication", ORANGE),
    "idle_ms": ("idle", "#BFC6D0"),
}
_INVALID: Any = {"marker": "x", "linestyle": "", "markersize": 5.5, "markeredgewidth": 1.3, "clip_on": False}


class Drawn(NamedTuple):
    name: str
    caption: str
    inches: float
    images: Images


def draw(results: Results) -> list[Drawn]:
    with figure_style():
        return [
            Drawn(name, caption, figure.get_figwidth(), render(figure))
            for name, caption, figure in figures_of(results)
        ]


def figures_of(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Build the figures, each with its name and its caption."""
    if not results.points:
        return
    has_intervals = any(sum(row["valid"] for row in repeats.rows) > 1 for repeats in results.points)
    bars = " Error bars are 95% confidence intervals over the repeats." if has_intervals else ""
    slugs: list[str] = []
    for axis in results.varied:
        slugs.append(grid.slug(axis))
        twins = [slug.lower() for slug in slugs].count(slugs[-1].lower())
        scale = scale_of(axis, results.axes[axis])
        for metric in metrics(results, axis):
            panels = panels_of(results, axis, metric)
            caption = f"{metric.title} against {printable(grid.title(axis))}.{bars}"
            if len(panels) > MOST_PANELS:
                caption += f" These are the first {MOST_PANELS} of {len(panels)} panels."
            name = f"{metric.name}_vs_{slugs[-1]}"
            if twins > 1:
                name += f"_{twins}"
            yield name, caption, _curves(dict(list(panels.items())[:MOST_PANELS]), scale, metric)
    if results.has("compute_ms") and len(results.points) <= MOST_BARS:
        yield "breakdown", "Where a profiled step's time goes, as a mean over the ranks.", _breakdown(results)


def _curves(panels: Panels, scale: Scale, metric: Metric) -> Figure:
    labels = list(dict.fromkeys(label for curves in panels.values() for label in curves))
    points = [point for curves in panels.values() for curve in curves.values() for point in curve]
    keys = {label: Line2D([], [], **_look(at)) for at, label in enumerate(labels) if label}
    if any(point.invalid or point.unmeasured for point in points):
        keys["invalid run"] = Line2D([], [], color="#333333" if keys else VERMILION, **_INVALID)

    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    width = COLUMN_INCHES if columns == 1 else PAGE_INCHES
    across = max(1, int(18 * width // (max(map(len, keys), default=0) + 7)))
    height = PANEL_INCHES * rows + 0.16 * math.ceil(len(keys) / across)
    figure = Figure(figsize=(width, height), layout="constrained")
    for at, (title, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, at + 1, sharey=figure.axes[0] if at else None)
        for label, curve in curves.items():
            # Side by side where no line joins them, so that one curve's bars do not hide another's.
            shift = 0 if scale.is_numeric else 0.045 * (labels.index(label) - (len(labels) - 1) / 2)
            _curve(axes, curve, scale, _look(labels.index(label)), shift, alone=len(labels) == 1)
        _frame(axes, scale, metric, _CHARACTERS_ACROSS * (1 if columns < 3 else 0.7))
        axes.set(title=title, ylabel=metric.label if at % columns == 0 else "")
    highest = max(_reach(point) for point in points)
    if metric.is_share:
        highest = max(highest, 1)
    figure.axes[0].set_ylim(0, 1.08 * highest or 1)
    if keys:
        figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=across)
    return figure


def _look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _reach(point: CurvePoint) -> float:
    """Find how high the axis must go for a point.

    Two repeats can give an interval so wide that it would flatten the curve, so it may run off the top.
    """
    mean, margin = point.estimate or (0, None)
    return max([mean + min(margin or 0, mean), *point.invalid])


def _curve(
    axes: Axes, points: Sequence[CurvePoint], scale: Scale, look: dict[str, Any], shift: float, alone: bool
) -> None:
    xs = [scale.places[point.value] + shift for point in points]
    ys = [point.estimate.mean if point.estimate else math.nan for point in points]
    margins = [(point.estimate.margin if point.estimate else None) or math.nan for point in points]
    axes.errorbar(xs, ys, margins, linestyle="", capsize=2, elinewidth=0.9, **look)
    if scale.is_numeric:
        # No limit is at no known distance from the last one, so the line to it is dotted.
        limited = len(points) - 1 if points[-1].value is None else len(points)
        axes.plot(xs[:limited], ys[:limited], color=look["color"])
        axes.plot(xs[max(limited - 1, 0) :], ys[max(limited - 1, 0) :], ":", color=look["color"])
    for x, point in zip(xs, points, strict=True):
        heights = list(point.invalid)
        if point.unmeasured:
            heights.append(0)
        if heights:
            colour = VERMILION if alone else look["color"]
            axes.plot([x] * len(heights), heights, color=colour, zorder=4, **_INVALID)


def _frame(axes: Axes, scale: Scale, metric: Metric, room: float) -> None:
    """Draw the ticks, labels and grid. `room` is how many characters fit along the axis."""
    is_slanted = not scale.is_numeric and max(map(len, scale.ticks.values())) * len(scale.ticks) > room
    labels = []
    taken_up_to = -math.inf
    for value, text in scale.ticks.items():
        half = (len(text) + 1) / room / 2
        fits = not scale.is_numeric or value is None or scale.places[value] - half >= taken_up_to
        labels.append(text if fits else "")
        if fits:
            taken_up_to = scale.places[value] + half
    slant: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    axes.set_xticks([scale.places[value] for value in scale.ticks], labels, **slant)
    edge = 0.07 if scale.is_numeric else 0.5 / (len(scale.ticks) - 1)
    axes.set(xlabel=scale.label, xlim=(-edge, 1 + edge))
    axes.grid(axis="y")
    if metric.is_share:
        axes.axhline(1, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))


def _breakdown(results: Results) -> Figure:
    points = [repeats for repeats in results.points if repeats.values("compute_ms")]
    shown = results.varied or list(results.axes)
    parts = [{axis: repeats.point[axis] for axis in shown} for repeats in points]
    names = [grid.amount(*part.popitem()) if len(shown) == 1 else grid.describe(part) for part in parts]
    names = [shortened(name, 60) for name in names]
    width = COLUMN_INCHES if max(map(len, names)) <= 20 else PAGE_INCHES
    figure = Figure(figsize=(width, max(PANEL_INCHES, 0.8 + 0.2 * len(points))), layout="constrained")
    axes = figure.add_subplot()
    reached = [0.0] * len(points)
    for column, (label, colour) in _PARTS.items():
        means = [found.mean if (found := repeats.estimate(column)) else 0 for repeats in points]
        axes.barh(range(len(points)), means, 0.65, left=reached, label=label, color=colour)
        reached = [before + mean for before, mean in zip(reached, means, strict=True)]
    axes.set_yticks(range(len(points)), names)
    axes.set_ylabel(heading(shown[0]) if len(shown) == 1 else "")
    axes.invert_yaxis()
    axes.set(xlabel="Time per step (ms)", xlim=(0, 1.04 * max(reached) or 1))
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(_PARTS), handlelength=1)
    return figure
