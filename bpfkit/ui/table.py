"""Tables of text, and the one way to align them. Plain columns survive a pipe and grep."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from bpfkit.common.format import MISSING, format_number, shortened

GAP = "  "
_NARROWEST_CUT = 30


class Column(NamedTuple):
    heading: str
    is_text: bool = False  # Text stands on the left, and figures on the right.
    may_be_cut: bool = False  # For names that can be longer than a screen is wide.


def text_columns(*headings: str) -> list[Column]:
    return [Column(heading, is_text=True) for heading in headings]


def figure_columns(*headings: str) -> list[Column]:
    return [Column(heading) for heading in headings]


class Table(NamedTuple):
    """A titled table, for the terminal and for a page alike."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    footnotes: Sequence[str] = ()
    keys: int = 1  # How many of the first columns it takes to tell the rows apart.

    def without_empty_columns(self) -> "Table":
        kept = [
            at for at in range(len(self.columns)) if any(row[at] not in (MISSING, "") for row in self.rows)
        ]
        return self._replace(
            columns=[self.columns[at] for at in kept], rows=[[row[at] for at in kept] for row in self.rows]
        )


def cell(value: float | None, spell: Callable[[float], str] = format_number) -> str:
    """Word a figure that may be unknown."""
    return MISSING if value is None else spell(value)


def table_lines(
    columns: Sequence[Column], rows: Iterable[Sequence[str]], *, width: int | None = None
) -> list[str]:
    """Align the headings and the rows. With `width`, the columns that may be cut are cut to fit it."""
    lines = [[column.heading for column in columns], *rows]
    sizes = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for at, column in enumerate(columns):
        if width is not None and column.may_be_cut:
            taken = sum(sizes) - sizes[at] + len(GAP) * (len(columns) - 1)
            sizes[at] = min(sizes[at], max(width - taken, _NARROWEST_CUT))
    return [GAP.join(map(fitted, line, columns, sizes)).rstrip() for line in lines]


def fitted(text: str, column: Column, size: int) -> str:
    if len(text) > size:
        return shortened(text, size)
    return text.ljust(size) if column.is_text else text.rjust(size)


def labelled_lines(pairs: Iterable[tuple[str, str | None]]) -> list[str]:
    """Align values beside their labels. An empty value is left out, and one may have several lines."""
    rows = []
    for label, value in pairs:
        for number, line in enumerate((value or "").splitlines()):
            rows.append([label if number == 0 else "", line])
    _headings, *lines = table_lines(text_columns("", ""), rows)
    return lines
