"""A measure over two axes, with a panel for each method and one scale of colours."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from functools import partial

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from bpfkit.common.format import format_number, shortened
from bpfkit.config.axes import Point
from bpfkit.report.sweep.curves import LONGEST_NAME, ticks_of
from bpfkit.report.sweep.drawing.lettering import LINE_HEIGHT, size_of, width_of, wrapped
from bpfkit.report.sweep.drawing.sheet import Sheet, needs_log_scale, plain_log_ticks
from bpfkit.report.sweep.labels import with_unit
from bpfkit.report.sweep.levels import is_numeric
from bpfkit.report.sweep.measures import Measure, Reading
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import WITHHELD

_COLOURS = colormaps["cividis_r"].with_extremes(bad="#F1F1F1")
_DARK_FROM = 0.45
_SMALLEST_POINTS = 4
_MOST_CELLS_IN_A_COLUMN = 5


def heat_map(study: Study, across: str, up: str, measure: Measure, settings: Sequence[Point]) -> Figure:
    def reading(point: Point) -> Reading | None:
        repeats = study.at(point)
        return measure.read(repeats) if repeats else None

    (x_label, xs), (y_label, ys) = ticks_of(study, across), ticks_of(study, up)
    grids = [[[reading({**setting, across: x, up: y}) for x in xs] for y in ys] for setting in settings]
    means = [one.estimate.mean for rows in grids for row in rows for one in row if one and one.estimate]
    is_log = needs_log_scale(means)
    norm = (LogNorm if is_log else Normalize)(min(means, default=0), max(means, default=1))
    sheet = Sheet(study, len(settings), is_wide=len(xs) > _MOST_CELLS_IN_A_COLUMN)
    names = [wrapped(name, sheet.width / 4, size_of()) for name in ys.values()]
    words = [_words(one) for rows in grids for row in rows for one in row]
    sheet.make_room_for_rows(names, max(text.count("\n") + 1 for text in words))
    for axes, setting, rows in zip(sheet.panels, settings, grids, strict=True):
        cells = [[one.estimate.mean if one and one.estimate else math.nan for one in row] for row in rows]
        mesh = axes.pcolormesh(
            range(len(xs)), range(len(ys)), cells, cmap=_COLOURS, norm=norm, edgecolors="white", linewidth=1
        )
        for y, x in itertools.product(range(len(ys)), range(len(xs))):
            is_dark = not math.isnan(cells[y][x]) and norm(cells[y][x]) > _DARK_FROM
            colour = "white" if is_dark else "black"
            axes.text(x, y, _words(rows[y][x]), ha="center", va="center", color=colour)
        sheet.when_laid_out(partial(_fit_cells, sheet, axes, words, len(xs), len(ys)))
        sheet.set_xticks(axes, dict(enumerate(xs.values())), may_skip=is_numeric(xs) and len(xs) > 8)
        axes.set_yticks(range(len(ys)), names)
        sheet.set_xlabel(axes, x_label)
        sheet.set_title(axes, shortened(study.describe_varied(setting), 2 * LONGEST_NAME))
        axes.tick_params(length=0, labelleft=axes in sheet.leftmost)
        axes.spines[:].set_visible(False)
    sheet.set_ylabel(y_label)
    if means:
        bar = sheet.figure.colorbar(mesh, ax=sheet.panels, pad=0.02, aspect=25)
        sheet.set_ylabel(with_unit(measure.title, measure.unit), bar.ax)
        if is_log:
            plain_log_ticks(bar.ax.yaxis, min(means), max(means))
    return sheet.finish()


def _fit_cells(sheet: Sheet, axes: Axes, words: Sequence[str], columns: int, rows: int) -> None:
    """Give all cells the largest size that each has room for. Where none can be read, the colours remain."""
    width, height = sheet.room_in(axes), sheet.panel_height
    usual = size_of(7 / 8)
    widest = max(width_of(text, usual) for text in set(words))
    lines = max(text.count("\n") + 1 for text in words)
    size = min(usual, usual * (width / columns - 2) / widest, height / rows / lines / LINE_HEIGHT)
    for text in axes.texts:
        text.set(fontsize=max(size, _SMALLEST_POINTS), visible=size >= _SMALLEST_POINTS, in_layout=False)


def _words(reading: Reading | None) -> str:
    if reading is None:
        return "not run"
    if reading.estimate:
        return format_number(reading.estimate.mean)
    if reading.misses:
        return "\n".join(textwrap.fill(part, 10) for part in str(reading.misses).split(", "))
    if reading.is_withheld:
        return WITHHELD
    return "invalid" if reading.invalid or reading.unmeasured else "not\nmeasured"
