"""Reports as plain columns, which survive a pipe and grep."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from bpfkit.ui import wording
from bpfkit.ui.table import WORD_COLUMNS, Table

NARROWEST, WIDEST = 80, 160


def layout(title: str | None, sentences: Sequence[str], shown: Iterable[Table], notes: Sequence[str]) -> str:
    width = min(max(shutil.get_terminal_size((120, 0)).columns, NARROWEST), WIDEST)
    heading = [click.style(title, bold=True)] if title else []
    blocks = [heading + [_wrapped(sentence, width, "") for sentence in sentences]]
    blocks += [_table_lines(table.without_empty_columns(), width) for table in shown if table.rows]
    if notes:
        blocks.append([click.style("Notes", bold=True), *(f"  {wording.printable(note)}" for note in notes)])
    return "\n\n".join("\n".join(block) for block in blocks)


def _wrapped(text: str, width: int, indent: str) -> str:
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


def _table_lines(table: Table, width: int) -> list[str]:
    cells = [table.header, *([wording.printable(cell) for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if table.header[-1] == "name":
        widths[-1] = min(widths[-1], max(30, width - sum(widths[:-1]) - 2 * len(widths)))
        cells = [[*row[:-1], wording.shortened(row[-1], widths[-1])] for row in cells]
    pads = [str.ljust if heading in WORD_COLUMNS else str.rjust for heading in table.header]
    header, *body = (
        "".join(f"  {pad(cell, size)}" for pad, cell, size in zip(pads, row, widths, strict=True)).rstrip()
        for row in cells
    )
    footnotes = (click.style(_wrapped(text, width, "  "), dim=True) for text in table.footnotes)
    return [click.style(table.title, bold=True), click.style(header, dim=True), *body, *footnotes]
