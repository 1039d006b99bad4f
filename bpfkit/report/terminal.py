"""Reports as plain columns, which survive a pipe and grep."""

import os
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from bpfkit.report import tables, wording
from bpfkit.report.tables import WORD_COLUMNS, Table
from bpfkit.report.verdict import verdict
from bpfkit.traces.analysis import Analysis, measure

RANKS_IN_A_SUMMARY = 16
NARROWEST, WIDEST = 80, 160


def print_summary(run: Analysis | str | os.PathLike[str]) -> None:
    """The verdict and the breakdown, with which `bpfkit run` ends. Takes a run's folder or its analysis."""
    analysis = run if isinstance(run, Analysis) else measure(run)
    table = tables.ranks(analysis)
    shown = [table] if analysis.profiler and len(table.rows) <= RANKS_IN_A_SUMMARY else []
    click.echo(layout(None, verdict(analysis), shown, analysis.notes))


def report_text(analysis: Analysis, *, top: int, per_step: bool) -> str:
    steps = tables.steps_of_each_rank(analysis) if per_step else tables.steps(analysis, top)
    ranks = [tables.ranks(analysis)] if analysis.profiler or not tables.logged_steps(analysis).rows else []
    shown = [*ranks, steps, *tables.details(analysis, top)]
    return layout(tables.title(analysis), verdict(analysis), shown, analysis.notes)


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
