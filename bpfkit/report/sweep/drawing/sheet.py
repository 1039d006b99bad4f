"""What the figures share: their size, their grid of panels, and the text around those."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bpfkit.config.figures import COLUMN_INCHES, PAGE_INCHES, Limits
from bpfkit.report.sweep.drawing.lettering import (
    LINE_HEIGHT,
    POINTS_PER_INCH,
    keep_apart,
    set_ticks,
    size_of,
    width_of,
    wrapped,
)
from bpfkit.report.sweep.study import Study

MOST_PANELS = 24
INK = "#333333"
SMALL = 0.8  # of the font's size, for notes
INVALID: Any = {"marker": "x", "linestyle": "", "markersize": 4, "markeredgewidth": 1, "clip_on": False}
_LOG_FROM_RATIO = 15
_USUAL_HEIGHT = 15.5  # of a panel, in font sizes, as the next three
_LEAST_HEIGHT = 7
_LEAST_WIDTH = 18
_ROOM_FOR_TEXT = 40
_KEY_WIDTH = 3.9  # of a legend's line with its gaps, in the legend's font sizes


class Sheet:
    """A figure with a grid of panels. One panel fills a column of a paper, and more fill its page.

    Text is given whole. `finish` breaks it to fit, and makes the figure as high as that takes.
    """

    def __init__(self, study: Study, panels: int = 1, *, is_wide: bool = False) -> None:
        settings = study.figures
        width = settings.size[0] if settings.size else COLUMN_INCHES
        if panels > 1 or is_wide:
            width = settings.page_width or max(width, PAGE_INCHES)
        most_columns = max(1, int(POINTS_PER_INCH * width / size_of(_LEAST_WIDTH)))
        self.columns = min(2 if panels == 4 else 3, panels, most_columns)
        self._rows = math.ceil(panels / self.columns)
        self._inches = settings.size[1] * self._rows if settings.size else None
        self.least_height = size_of(_LEAST_HEIGHT if settings.size else _USUAL_HEIGHT)
        self.panel_height = self.least_height  # in points, like that one
        self.figure = Figure(figsize=(width, 1), layout="constrained")
        self.panels: list[Axes] = []
        for at in range(panels):
            first = self.panels[0] if at else None
            self.panels.append(self.figure.add_subplot(self._rows, self.columns, at + 1, sharey=first))
        self.footnotes = (
            [study.emulation] if study.emulation else []
        )  # a figure gets copied without its caption
        self._heading = study.fixed
        self._fitters: list[Callable[[], object]] = []

    @property
    def leftmost(self) -> list[Axes]:
        return self.panels[:: self.columns]

    @property
    def width(self) -> float:
        return POINTS_PER_INCH * self.figure.get_figwidth()

    def room_in(self, axes: Axes) -> float:
        """Give a panel's width in points, as it was last laid out."""
        return axes.get_position().width * self.width

    def make_room_for_rows(self, labels: Sequence[str], least_lines: int = 1) -> None:
        lines = max(least_lines, *(label.count("\n") + 1 for label in labels))
        self.least_height = max(self.least_height, len(labels) * size_of(LINE_HEIGHT * lines + 0.3))

    def when_laid_out(self, fit: Callable[[], object]) -> None:
        self._fitters.append(fit)

    def set_title(self, axes: Axes, text: str) -> None:
        self.when_laid_out(lambda: axes.set_title(wrapped(text, self.room_in(axes), size_of())))

    def set_xlabel(self, axes: Axes, text: str) -> None:
        self.when_laid_out(lambda: axes.set_xlabel(wrapped(text, self.room_in(axes), size_of())))

    def set_ylabel(self, text: str, axes: Axes | None = None) -> None:
        """Label the first panel of each row, or else `axes`."""

        def fit() -> None:
            for one in [axes] if axes else self.leftmost:
                one.set_ylabel(wrapped(text, self.panel_height + size_of(), size_of()))

        self.when_laid_out(fit)

    def set_xticks(self, axes: Axes, ticks: dict[float, str], *, may_skip: bool) -> None:
        axes.set_xticks([])
        self.when_laid_out(lambda: set_ticks(axes, ticks, self.room_in(axes), may_skip=may_skip))

    def finish(self, keys: Mapping[str, Artist] = {}) -> Figure:
        ample = self._rows * (self.least_height + size_of(_ROOM_FOR_TEXT))
        self.figure.set_figheight(ample / POINTS_PER_INCH)
        self._add_head(keys)
        above = sum(strip.get_window_extent().height for strip in self.panels[0].child_axes)
        self._grow(self._rows * above)
        if self.footnotes:
            size = size_of(SMALL)
            note = wrapped(" ".join(self.footnotes), self.width - size, size)
            self.figure.supxlabel(note, fontsize=size, color="#555555")
        self.panel_height = self.least_height
        self._lay_out()
        for _ in range(2):  # the room depends on the text, and the text on the room
            for fit in self._fitters:
                fit()
            self._lay_out()
            has_changed = self._settle_height()
        if has_changed:
            self._lay_out()
        self.figure.set_layout_engine("none")
        for axes in (one for panel in self.panels for one in (panel, *panel.child_axes)):
            if isinstance(axes, Axes):
                keep_apart(axes)
        return self.figure

    def _settle_height(self) -> bool:
        """Give the figure the height that was asked for, or more if its panels need that."""
        before = POINTS_PER_INCH * self.figure.get_figheight()
        panel = self.panels[0].get_position().height * before
        height = max(before + self._rows * (self.least_height - panel), POINTS_PER_INCH * (self._inches or 0))
        self.panel_height = panel + (height - before) / self._rows
        self.figure.set_figheight(height / POINTS_PER_INCH)
        return abs(height - before) > 1

    def _lay_out(self) -> None:
        engine = self.figure.get_layout_engine()
        assert engine
        engine.execute(self.figure)

    def _add_head(self, keys: Mapping[str, Artist]) -> None:
        """Put the fixed conditions on top, and the legend below them."""
        size, room = size_of(7 / 8), self.width - size_of(2)
        heading = wrapped(self._heading, room, size_of())
        if not keys:
            if heading:
                self.figure.suptitle(heading, fontsize=size_of())
            return
        labels = [wrapped(label, room - _KEY_WIDTH * size, size) for label in keys]
        widths = [width_of(label, size) + _KEY_WIDTH * size for label in labels]
        rows = next((n for n in range(1, len(keys)) if _legend_width(widths, n) <= room), len(keys))
        legend = self.figure.legend(
            list(keys.values()),
            [" "] * len(keys),  # matplotlib would pass over a name that begins with an underscore
            loc="outside upper center",
            ncols=math.ceil(len(keys) / rows),
            title=heading,
            fontsize=size,
        )
        for text, label in zip(legend.texts, labels, strict=True):
            text.set_text(label)
        legend.get_title().set_multialignment("center")
        self._grow(legend.get_window_extent().height)

    def _grow(self, pixels: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + pixels / self.figure.dpi)


def _legend_width(widths: Sequence[float], rows: int) -> float:
    """Add up the columns, which matplotlib fills evenly."""
    columns = np.array_split(widths, math.ceil(len(widths) / rows))
    return float(sum(map(max, columns)))


def key(**style: Any) -> Line2D:
    return Line2D([], [], **style)


def needs_log_scale(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= _LOG_FROM_RATIO * min(values)


def can_be_log(limits: Limits) -> bool:
    return all(end is None or end > 0 for end in limits)


def within(limits: Limits, low: float, high: float) -> tuple[float, float]:
    """Put the user's limits in place of the ends that the data suggest, and keep the axis upright."""
    bottom = low if limits.low is None else limits.low
    top = high if limits.high is None else limits.high
    if bottom < top:
        return bottom, top
    span = high - low
    return (bottom, bottom + span) if limits.high is None else (top - span if top <= 0 else top / 10, top)


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Label a logarithmic axis with plain numbers, at 1, 2 and 5 where there is room."""
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high < 100 * low else (1, 3) if high < 1000 * low else (1,))
    )
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_formatter(NullFormatter())
