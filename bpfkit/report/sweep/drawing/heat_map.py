"""A measure over two axes, with a panel for each method and one scale of colours."""

import itertools
import math
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from bpfkit.common.format import format_number, shortened
from bpfkit.config.axes import Point
from bpfkit.report.sweep.curves import ticks_of
from bpfkit.report.sweep.drawing.sheet import INK, Sheet, needs_log_scale, plain_log_ticks, wrapped
from bpfkit.report.sweep.measures import Measure, Reading
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import WITHHELD

_COLOURS = colormaps["cividis_r"].with_extremes(bad="#F1F1F1")
_DARK_FROM = 0.45


def heat_map(study: Study, across: str, up: str, measure: Measure, settings: Sequence[Point]) -> Figure:
    def reading(point: Point) -> Reading | None:
        repeats = study.at(point)
        return measure.read(repeats) if repeats else None

    (x_label, xs), (y_label, ys) = ticks_of(study, across), ticks_of(study, up)
    grids = [[[reading({**setting, across: x, up: y}) for x in xs] for y in ys] for setting in settings]
    means = [one.estimate.mean for rows in grids for row in rows for one in row if one and one.estimate]
    is_log = needs_log_scale(means)
    norm = (LogNorm if is_log else Normalize)(min(means, default=0), max(means, default=1))
    sheet = Sheet(len(settings), panel_inches=max(2.0, 0.9 + 0.25 * len(ys)))
    font = min(7, (30 if sheet.columns < 3 else 22) / len(xs))
    for axes, setting, rows in zip(sheet.panels, settings, grids, strict=True):
        cells = [[one.estimate.mean if one and one.estimate else math.nan for one in row] for row in rows]
        mesh = axes.pcolormesh(
            range(len(xs)), range(len(ys)), cells, cmap=_COLOURS, norm=norm, edgecolors="white", linewidth=1
        )
        for y, x in itertools.product(range(len(ys)), range(len(xs))):
            is_dark = not math.isnan(cells[y][x]) and norm(cells[y][x]) > _DARK_FROM
            colour = "white" if is_dark else INK
            axes.text(x, y, _words(rows[y][x]), ha="center", va="center", fontsize=font, color=colour)
        axes.set_xticks(range(len(xs)), list(xs.values()), fontsize=font + 1)
        axes.set_yticks(range(len(ys)), list(ys.values()))
        axes.set(xlabel=x_label, title=wrapped(shortened(study.describe_varied(setting), 60), 32))
        axes.tick_params(length=0, labelleft=axes in sheet.leftmost)
        axes.spines[:].set_visible(False)
    for axes in sheet.leftmost:
        axes.set_ylabel(y_label)
    if means:
        bar = sheet.figure.colorbar(mesh, ax=sheet.panels, label=wrapped(measure.label, 28), pad=0.02)
        if is_log:
            plain_log_ticks(bar.ax.yaxis, min(means), max(means))
    return sheet.figure


def _words(reading: Reading | None) -> str:
    if reading is None:
        return "not run"
    if reading.estimate:
        return format_number(reading.estimate.mean)
    if reading.misses:
        return "\n".join(wrapped(part, 10) for part in str(reading.misses).split(", "))
    if reading.is_withheld:
        return WITHHELD
    return "invalid" if reading.invalid or reading.unmeasured else "not\nmeasured"
