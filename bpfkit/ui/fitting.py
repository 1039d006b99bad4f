"""Fits tables to a terminal, which would otherwise break their lines in the middle of a word."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import click

from bpfkit.ui.table import GAP, Column, fitted, table_lines

_NARROWEST_TEXT = 24  # Text in a narrower column is harder to read than another band.


class Band(NamedTuple):
    """Those of a table's columns that fit side by side, as lines."""

    headings: list[str]
    body: list[str]


def terminal_width() -> int | None:
    """Measure the terminal. In a pipe there is none, and a row stays one line for grep."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def wrapped(text: str, width: int) -> list[str]:
    """Break text between words. A path or a name that is too long stays whole."""
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


def bands(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int | None, keys: int = 1
) -> list[Band]:
    """Lay a table out. Headings and text wrap as far as they must.

    Columns that still do not fit go into further bands, each of which repeats the first `keys` columns.
    """
    cells = [[row[at] for row in rows] for at in range(len(columns))]
    most = [max(map(len, [column.heading, *texts])) for column, texts in zip(columns, cells, strict=True)]
    if width is None or _span(most) <= width:
        heading, *body = table_lines(columns, rows)
        return [Band([heading], body)]
    least = list(map(_least, columns, cells))
    laid_out: list[Band] = []
    for chosen in _side_by_side(least, width, keys):
        if laid_out and not any(text for at in chosen[keys:] for text in cells[at]):
            continue
        sizes = _shrunk([most[at] for at in chosen], [least[at] for at in chosen], width)
        laid_out.append(
            _band([columns[at] for at in chosen], [[row[at] for at in chosen] for row in rows], sizes)
        )
    return laid_out


def styled_lines(shown: Sequence[Band], indent: str = "", *, dim: bool = False) -> list[str]:
    """Put bands one below the other. Their headings are bold, or else `dim`."""
    lines = []
    for band in shown:
        lines += ["", *(click.style(indent + line, bold=not dim, dim=dim) for line in band.headings)]
        lines += [indent + line for line in band.body]
    return lines[1:]


def _span(sizes: Sequence[int]) -> int:
    return sum(sizes) + len(GAP) * (len(sizes) - 1)


def _least(column: Column, texts: Sequence[str]) -> int:
    """Find the narrowest that a column may become. A figure is never broken."""
    sizes = [len(word) for word in column.heading.split()]
    for text in texts:
        sizes.append(min(len(text), _NARROWEST_TEXT) if column.is_text else len(text))
        if not column.may_be_cut:
            sizes += map(len, text.split())
    return max(sizes, default=0)


def _side_by_side(least: Sequence[int], width: int, keys: int) -> Iterator[list[int]]:
    chosen: list[int] = []
    for at in range(len(least)):
        if len(chosen) > keys and _span([least[one] for one in (*chosen, at)]) > width:
            yield chosen
            chosen = chosen[:keys]
        chosen.append(at)
    yield chosen


def _shrunk(most: Sequence[int], least: Sequence[int], width: int) -> list[int]:
    """Take from whichever column has most to spare, until all fit."""
    sizes = list(most)
    for _ in range(min(_span(most) - width, sum(most) - sum(least))):
        sizes[max(range(len(sizes)), key=lambda at: sizes[at] - least[at])] -= 1
    return sizes


def _band(columns: Sequence[Column], rows: Sequence[Sequence[str]], sizes: Sequence[int]) -> Band:
    def line(texts: Sequence[str]) -> str:
        return GAP.join(map(fitted, texts, columns, sizes)).rstrip()

    def lines_of(text: str, column: Column, size: int) -> list[str]:
        return [text] if column.may_be_cut else wrapped(text, size)

    # Headings stand on the table, so they are filled from the bottom up.
    headings = [wrapped(column.heading, size)[::-1] for column, size in zip(columns, sizes, strict=True)]
    body = [texts for row in rows for texts in zip_longest(*map(lines_of, row, columns, sizes), fillvalue="")]
    return Band([*map(line, zip_longest(*headings, fillvalue=""))][::-1], [*map(line, body)])
