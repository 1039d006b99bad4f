"""A sweep's figures, each as wide as a column of a two-column paper, with its fonts embedded."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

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
from bpfkit.ui.wording import printable, shortened

COLUMN_INCHES, PANEL_INCHES = 3.4, 2.3
MOST_PANELS, MOST_BARS = 24, 32
_CHARACTERS_ACROSS = 44
# Okabe and Ito's colours, which colour-blind readers can tell apart. The markers do so in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
_MARKERS = "os^DvP<"
_PARTS = {
    "compute_ms": ("compute", "#0072B2"),
    "exposed_comm_ms": ("exposed communication", "#E69F00"),
    "idle_ms": ("idle", "#BFC6D0"),
}
_INVALID: Any = {"marker": "x", "linestyle": "", "markersize": 5.5, "markeredgewidth": 1.3, "clip_on": False}
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E3E3E3",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "text.usetex": False,
}


class Drawn(NamedTuple):
    name: str
    caption: str
    inches: float
    png: bytes
    pdf: bytes


def draw(results: Results) -> list[Drawn]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [_rendered(*named) for named in figures_of(results)]


def figures_of(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Each with its name and its caption."""
    has_intervals = any(sum(row["valid"] for row in repeats.rows) > 1 for repeats in results.points)
    bars = " Error bars are 95% confidence intervals over the repeats." if has_intervals else ""
    slugs: list[str] = []
    for axis in results.varied if results.points else ():
        slugs.append(grid.slug(axis))
        twins = [slug.lower() for slug in slugs].count(slugs[-1].lower())
        scale = scale_of(axis, results.axes[axis])
        for metric in metrics(results, axis):
            panels = panels_of(results, axis, metric)
            caption = f"{metric.label.partition(' (')[0]} against {printable(grid.title(axis))}.{bars}"
            if len(panels) > MOST_PANELS:
                caption += f" These are the first {MOST_PANELS} of {len(panels)} panels."
            name = f"{metric.name}_vs_{slugs[-1]}{f'_{twins}' if twins > 1 else ''}"
            yield name, caption, _curves(dict(list(panels.items())[:MOST_PANELS]), scale, metric)
    if results.has("compute_ms") and len(results.points) <= MOST_BARS:
        yield "breakdown", "Where a profiled step's time goes, as a mean over the ranks.", _breakdown(results)


def _rendered(name: str, caption: str, figure: Figure) -> Drawn:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=300)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawn(name, caption, figure.get_figwidth(), png.getvalue(), pdf.getvalue())


def _curves(panels: Panels, scale: Scale, metric: Metric) -> Figure:
    labels = list(dict.fromkeys(label for curves in panels.values() for label in curves))
    marks = [mark for curves in panels.values() for curve in curves.values() for mark in curve]
    keys = {label: Line2D([], [], **_look(at)) for at, label in enumerate(labels) if label}
    if any(mark.invalid or mark.unmeasured for mark in marks):
        keys["invalid run"] = Line2D([], [], color="#333333" if keys else _COLOURS[1], **_INVALID)

    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows, width = math.ceil(len(panels) / columns), COLUMN_INCHES if columns == 1 else 7.0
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
    highest = max(_reach(mark) for mark in marks)
    figure.axes[0].set_ylim(0, 1.08 * max(highest, metric.name == "scaling_efficiency") or 1)
    if keys:
        figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=across)
    return figure


def _look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _reach(mark: CurvePoint) -> float:
    """Two repeats can give an interval so wide that it would flatten the curve, so it may run off the top."""
    mean, margin = mark.estimate or (0, None)
    return max([mean + min(margin or 0, mean), *mark.invalid])


def _curve(
    axes: Axes, marks: Sequence[CurvePoint], scale: Scale, look: dict[str, Any], shift: float, alone: bool
) -> None:
    xs = [scale.places[mark.value] + shift for mark in marks]
    ys = [mark.estimate.mean if mark.estimate else math.nan for mark in marks]
    margins = [(mark.estimate.margin if mark.estimate else None) or math.nan for mark in marks]
    axes.errorbar(xs, ys, margins, linestyle="", capsize=2, elinewidth=0.9, **look)
    if scale.is_numeric:
        # No limit is at no known distance from the last one, so the line to it is dotted.
        limited = len(marks) - (marks[-1].value is None)
        axes.plot(xs[:limited], ys[:limited], color=look["color"])
        axes.plot(xs[max(limited - 1, 0) :], ys[max(limited - 1, 0) :], ":", color=look["color"])
    for x, mark in zip(xs, marks, strict=True):
        if heights := [*mark.invalid, *[0] * mark.unmeasured]:
            colour = _COLOURS[1] if alone else look["color"]
            axes.plot([x] * len(heights), heights, color=colour, zorder=4, **_INVALID)


def _frame(axes: Axes, scale: Scale, metric: Metric, room: float) -> None:
    """`room` is how many characters fit along the axis."""
    is_slanted = not scale.is_numeric and max(map(len, scale.ticks.values())) * len(scale.ticks) > room
    labels, taken_up_to = [], -math.inf
    for value, text in scale.ticks.items():
        half = (len(text) + 1) / room / 2
        fits = not scale.is_numeric or value is None or scale.places[value] - half >= taken_up_to
        labels.append(text if fits else "")
        taken_up_to = scale.places[value] + half if fits else taken_up_to
    slant: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    axes.set_xticks([scale.places[value] for value in scale.ticks], labels, **slant)
    edge = 0.07 if scale.is_numeric else 0.5 / (len(scale.ticks) - 1)
    axes.set(xlabel=scale.label, xlim=(-edge, 1 + edge))
    axes.grid(axis="y")
    if metric.name == "scaling_efficiency":
        axes.axhline(1, color="#777777", linewidth=0.8, linestyle="--", zorder=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))


def _breakdown(results: Results) -> Figure:
    points = [repeats for repeats in results.points if repeats.values("compute_ms")]
    shown = results.varied or list(results.axes)
    parts = [{axis: repeats.point[axis] for axis in shown} for repeats in points]
    names = [grid.amount(*part.popitem()) if len(shown) == 1 else grid.describe(part) for part in parts]
    names = [shortened(name, 60) for name in names]
    width = COLUMN_INCHES if max(map(len, names)) <= 20 else 7.0
    figure = Figure(figsize=(width, max(PANEL_INCHES, 0.8 + 0.2 * len(points))), layout="constrained")
    axes, reached = figure.add_subplot(), [0.0] * len(points)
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
