"""The `figures:` section: how a sweep's figures and tables are worded and drawn."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from bpfkit.config.value import Value

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
USUAL_FONT_SIZE = 8
_LEAST_WIDTH = 13  # in font sizes
_PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # TeX's point, as \the\columnwidth has it
_LEAST_INCHES, _MOST_INCHES = 1.5, 20
_LEAST_POINTS, _MOST_POINTS = 5, 24
_OWN_KEYS = ("labels", "names", "limits", "size", "page_width", "font", "font_size")
FIGURE_KEYS = (*_OWN_KEYS, "sweeps")


class Limits(NamedTuple):
    """The ends of a figure's axis. None leaves one to the data."""

    low: float | None = None
    high: float | None = None


class Entry(NamedTuple):
    """What its key refers to shows only beside a sweep, so it keeps its place for an error."""

    key: str
    value: Value


class Figures(Struct, frozen=True, kw_only=True):
    """Of two entries for the same thing, the later one holds."""

    labels: tuple[Entry, ...] = ()  # of axes, measures and metrics
    names: tuple[tuple[str, Entry], ...] = ()  # of levels, each with its axis
    limits: tuple[tuple[Entry, Limits], ...] = ()
    size: tuple[float, float] | None = None  # of a figure with one panel, in inches
    page_width: float | None = None  # of one with several
    font: Value | None = None
    font_size: float | None = None
    sweeps: dict[str, "Figures"] = {}  # what holds for one sweep only, by its name

    def of_sweep(self, name: str) -> "Figures":
        """Lay a sweep's own entries over the common ones."""
        own = self.sweeps.get(name, Figures())
        return Figures(
            labels=self.labels + own.labels,
            names=self.names + own.names,
            limits=self.limits + own.limits,
            size=own.size or self.size,
            page_width=own.page_width or self.page_width,
            font=own.font or self.font,
            font_size=own.font_size or self.font_size,
        )


def read_figures(given: Mapping[str, Value]) -> Figures:
    figures = _read(given)
    _refuse_if_cramped(figures, given)
    for name, own in _entries(given["sweeps"]) if "sweeps" in given else ():
        _refuse_if_cramped(figures.of_sweep(name), own.fields(_OWN_KEYS))
    return figures


def _refuse_if_cramped(figures: Figures, given: Mapping[str, Value]) -> None:
    points = figures.font_size or USUAL_FONT_SIZE
    width = min(figures.size[0] if figures.size else COLUMN_INCHES, figures.page_width or _MOST_INCHES)
    needed = _LEAST_WIDTH * points / _PER_INCH["pt"]
    if width < needed:
        at = next(given[key] for key in ("font_size", "size", "page_width") if key in given)
        at.fail(f"text of {points:g} points needs a figure {needed:.1f} inches wide, and one has {width:.3g}")


def _read(given: Mapping[str, Value]) -> Figures:
    def entries(key: str) -> list[Entry]:
        return _entries(given[key]) if key in given else []

    names = [(axis, entry) for axis, by_level in entries("names") for entry in _entries(by_level)]
    texts = [entry.value for entry in (*entries("labels"), *(entry for _, entry in names))]
    for text in filter(None, [*texts, given.get("font")]):
        text.text()  # which refuses a list, a mapping and nothing
    return Figures(
        labels=tuple(entries("labels")),
        names=tuple(names),
        limits=tuple((entry, _limits(entry.value)) for entry in entries("limits")),
        size=_size(given["size"]) if "size" in given else None,
        page_width=_inches(given["page_width"]) if "page_width" in given else None,
        font=given.get("font"),
        font_size=_points(given["font_size"]) if "font_size" in given else None,
        sweeps={name: _read(own.fields(_OWN_KEYS)) for name, own in entries("sweeps")},
    )


def _entries(value: Value) -> list[Entry]:
    return [Entry(*pair) for pair in value.mapping().items()]


def _pair(value: Value, example: str) -> list[Value]:
    if len(value.items()) != 2:
        value.fail(f"expected a list of two, such as {example}")
    return value.items()


def _limits(value: Value) -> Limits:
    low, high = map(_end, _pair(value, "[0, 500] or [2, auto]"))
    if low is not None and high is not None and low >= high:
        value.fail(f"the first limit must be below the second, and {low:g} is not below {high:g}")
    return Limits(low, high)


def _end(value: Value) -> float | None:
    if value.is_null or value.text() == "auto":
        return None
    if not re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value.text(), re.ASCII):
        value.fail(f"expected a number in the figure's unit, or auto, found {value.text()!r}")
    return float(value.text())


def _size(value: Value) -> tuple[float, float]:
    width, height = map(_inches, _pair(value, "[3.4, 2.4] or [8.5cm, 6cm]"))
    return width, height


def _inches(value: Value) -> float:
    found = re.fullmatch(r"(\d+\.?\d*) ?(in|cm|mm|pt|)", value.text(), re.ASCII)
    if not found:
        value.fail(f"{value.text()!r} is not a length. Write inches as 3.4, or add cm, mm or pt")
    inches = float(found[1]) / _PER_INCH[found[2]]
    if not _LEAST_INCHES <= inches <= _MOST_INCHES:
        value.fail(f"that is {inches:.3g} inches, and a figure has from {_LEAST_INCHES} to {_MOST_INCHES}")
    return inches


def _points(value: Value) -> float:
    points = value.holding(value.text().removesuffix("pt")).number()
    if not _LEAST_POINTS <= points <= _MOST_POINTS:
        value.fail(f"expected {_LEAST_POINTS} to {_MOST_POINTS} points, found {points:g}")
    return points
