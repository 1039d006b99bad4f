"""Lays a report out for the terminal: its title, its verdict, its tables and its notes."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from bpfkit.common.format import printable
from bpfkit.ui.fitting import Band, bands, styled_lines, terminal_width
from bpfkit.ui.table import Table, table_lines

NARROWEST = 80
WIDEST = 160
_WIDTH_IN_A_PIPE = 120
_INDENT = "  "


def layout(title: str | None, sentences: Sequence[str], tables: Iterable[Table], notes: Sequence[str]) -> str:
    """Join the parts of a report into one text. Tables without rows, and empty columns, are left out."""
    width = min(max(shutil.get_terminal_size((_WIDTH_IN_A_PIPE, 0)).columns, NARROWEST), WIDEST)
    opening = [_wrapped(sentence, width, indent="") for sentence in sentences]
    if title:
        opening.insert(0, click.style(title, bold=True))
    blocks = [opening]
    blocks += [_table_block(table.without_empty_columns(), width) for table in tables if table.rows]
    if notes:
        lines = (
            _wrapped(note, width, _INDENT) if terminal_width() else _INDENT + note
            for note in map(printable, notes)
        )
        blocks.append([click.style("Notes", bold=True), *lines])
    return "\n\n".join("\n".join(block) for block in blocks)


def _wrapped(text: str, width: int, indent: str) -> str:
    return textwrap.fill(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table_block(table: Table, width: int) -> list[str]:
    rows = [[printable(text) for text in row] for row in table.rows]
    if terminal_width():
        shown = bands(table.columns, rows, width - len(_INDENT), table.keys)
    else:
        heading, *body = table_lines(table.columns, rows, width=width - len(_INDENT))
        shown = [Band([heading], body)]
    footnotes = [click.style(_wrapped(text, width, _INDENT), dim=True) for text in table.footnotes]
    return [click.style(table.title, bold=True), *styled_lines(shown, _INDENT, dim=True), *footnotes]
