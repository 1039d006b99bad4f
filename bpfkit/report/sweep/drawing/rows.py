"""The figures with a row for each point: the spread of its repeats, its step's parts and its lost time."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bpfkit.common.format import format_number, shortened
from bpfkit.report.sweep import goodput
from bpfkit.report.sweep.curves import LONGEST_NAME
from bpfkit.report.sweep.drawing.lettering import size_of, width_of, wrapped
from bpfkit.report.sweep.drawing.looks import look_of_method
from bpfkit.report.sweep.drawing.sheet import Sheet
from bpfkit.report.sweep.measures import GOODPUT, Measure
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import WITHHELD
from bpfkit.sweeps.results import Repeats
from bpfkit.ui.figure_style import GREY

_WIDEST_IN_A_COLUMN = 10  # of the names, in font sizes
_PARTS = {  # in colours that no method has
    "compute_ms": ("compute", "#4A5568"),
    "exposed_comm_ms": ("exposed communication", "#C9A66B"),
    "idle_ms": ("idle", "#D5DAE0"),
}
_LOSSES = {"detecting": "#C9A66B", "restarting": "#4A5568", "repeating": "#8FA9C0", "slowed": "#D5DAE0"}


def spread(study: Study, measure: Measure, points: Sequence[Repeats]) -> Figure:
    """Draw each repeat against its point's mean, since the means may lie too far apart to show it."""
    sheet = _rows(study, points)
    (axes,) = sheet.panels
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
        style = look_of_method(study, repeats.point)
        axes.plot(offsets, [at] * len(offsets), linewidth=0.6, fillstyle="none", **style)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    edge = max(1.15 * widest, 0.01)
    sheet.set_xlabel(axes, f"{measure.title}: each repeat against the mean")
    axes.set(xlim=(-edge, edge), xticks=[-(tick := float(f"{0.62 * edge:.1g}")), 0, tick])
    axes.xaxis.set_major_formatter(
        lambda share, _: f"{100 * share:+g}%".replace("-", "\u2212") if share else "0"
    )
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(range(len(points)), means)
    beside.tick_params(length=0)
    beside.spines[:].set_visible(False)
    return sheet.finish()


def breakdown(study: Study) -> Figure:
    points = [repeats for repeats in study.points if repeats.values("compute_ms")]
    sheet = _rows(study, points)
    (axes,) = sheet.panels
    keys = {}
    reached = [0.0] * len(points)
    for column, (label, colour) in _PARTS.items():
        means = [found.mean if (found := repeats.estimate(column)) else 0 for repeats in points]
        keys[label] = axes.barh(range(len(points)), means, 0.65, left=reached, color=colour)[0]
        reached = [before + mean for before, mean in zip(reached, means, strict=True)]
    axes.set_xlim(0, 1.04 * max(reached) or 1)
    sheet.set_xlabel(axes, "Time per step (ms)")
    return sheet.finish(keys)


def lost_time(study: Study, points: Sequence[Repeats]) -> Figure:
    sheet = _rows(study, points)
    (axes,) = sheet.panels
    keys, shares = {}, list(map(goodput.lost_shares, points))
    reached = [0.0] * len(points)
    for part, colour in _LOSSES.items():
        widths = [own[part] if own else 0 for own in shares]
        keys[part] = axes.barh(range(len(points)), widths, 0.65, left=reached, color=colour)[0]
        reached = [before + width for before, width in zip(reached, widths, strict=True)]
    for at, repeats in enumerate(points):
        if not shares[at]:
            why = str(GOODPUT.read(repeats).misses) or "no figure"
            axes.text(0.01, at, why, transform=axes.get_yaxis_transform(), va="center", color=GREY)
    axes.set_xlim(0, max(1.04 * max(reached), 0.05))
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    sheet.set_xlabel(axes, "Lost time, as a share of the run")
    return sheet.finish(keys)


def _rows(study: Study, points: Sequence[Repeats]) -> Sheet:
    shown = study.varied or list(study.axes)
    if len(shown) == 1:
        names = [study.amount(shown[0], repeats.point[shown[0]]) for repeats in points]
    else:
        names = [study.describe({axis: r.point[axis] for axis in shown}) or "the job" for r in points]
    size = size_of()
    is_wide = max(width_of(name, size) for name in names) > _WIDEST_IN_A_COLUMN * size
    sheet = Sheet(study, is_wide=is_wide)
    names = [wrapped(shortened(name, 2 * LONGEST_NAME), 0.4 * sheet.width, size) for name in names]
    sheet.make_room_for_rows(names)
    (axes,) = sheet.panels
    axes.set_yticks(range(len(points)), names)
    sheet.set_ylabel(shortened(study.heading(shown[0]), LONGEST_NAME) if len(shown) == 1 else "")
    axes.set_ylim(len(points) - 0.5, -0.5)
    axes.grid(axis="x")
    return sheet
