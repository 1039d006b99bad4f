"""Printing. Results go to stdout; progress, notes and errors go to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def note(text: str) -> None:
    click.echo(text, err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut or wrapped, so that they survive a pipe and grep."""
    cells = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line, bold=number == 0 or None)


def fail(message: str, exit_code: int, *, as_json: bool = False) -> NoReturn:
    if as_json:
        print_json({"error": message})
    note(f"{click.style('error:', fg='red', bold=True)} {message}")
    sys.exit(exit_code)
