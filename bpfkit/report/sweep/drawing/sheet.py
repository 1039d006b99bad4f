"""What the figures share: their sizes, their grid of panels, their legend and the look of a curve."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bpfkit.ui.figure_style import COLOURS, GREY, MARKERS

COLUMN_INCHES = 3.4
PAGE_INCHES = 7.0
PANEL_INCHES = 2.3
MOST_PANELS = 24
INK = "#333333"
INVALID: Any = {"marker": "x", "linestyle": "", "markersize": 5.5, "markeredgewidth": 1.3, "clip_on": False}
_LOG_FROM_RATIO = 15


class Sheet:
    """A figure with a grid of panels. One panel fills a column of a paper, and more fill its page."""

    def __init__(self, panels: int, *, panel_inches: float = PANEL_INCHES) -> None:
        self.columns = 2 if panels == 4 else min(panels, 3)
        rows = math.ceil(panels / self.columns)
        width = COLUMN_INCHES if self.columns == 1 else PAGE_INCHES
        self.figure = Figure(figsize=(width, panel_inches * rows), layout="constrained")
        self.panels: list[Axes] = []
        for at in range(panels):
            first = self.panels[0] if at else None
            self.panels.append(self.figure.add_subplot(rows, self.columns, at + 1, sharey=first))

    @property
    def leftmost(self) -> list[Axes]:
        return self.panels[:: self.columns]

    def add_legend(self, keys: Mapping[str, Line2D]) -> None:
        if keys:
            width, height = self.figure.get_size_inches()
            across = len(keys)
            if sum(len(label) + 7 for label in keys) > 18 * width:
                across = max(1, int(18 * width // (max(map(len, keys)) + 7)))
            self.figure.set_figheight(height + 0.16 * math.ceil(len(keys) / across))
            self.figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=across)


def add_footnote(figure: Figure, text: str) -> None:
    lines = textwrap.wrap(text, int(20 * figure.get_figwidth()))
    figure.set_figheight(figure.get_figheight() + 0.04 + 0.1 * len(lines))
    figure.supxlabel("\n".join(lines), fontsize=6, color=GREY)


def wrapped(label: str, width: int) -> str:
    """Fit a label or a title to a figure, with the signs that a paper would print."""
    return textwrap.fill(label.replace(" <= ", " \u2264 ").replace(" >= ", " \u2265 "), width)


def look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def key(**style: Any) -> Line2D:
    return Line2D([], [], **style)


def needs_log_scale(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= _LOG_FROM_RATIO * min(values)


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Label a logarithmic axis with plain numbers, at 1, 2 and 5 where there is room."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_formatter(NullFormatter())
