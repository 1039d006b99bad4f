"""Printing. Results go to stdout; progress, notes and errors go to stderr."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

import click

from bpfkit.common.format import MISSING
from bpfkit.common.full_disk import when_there_is_room
from bpfkit.ui.fitting import bands, styled_lines, terminal_width, wrapped
from bpfkit.ui.table import GAP, labelled_lines, text_columns

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")


def outlast_a_full_disk(stream: io.TextIOWrapper) -> None:
    """Have a stream wait for room. In a batch job it leads to a file, and its error would end the run."""
    file = getattr(stream.buffer, "raw", stream.buffer)
    if isinstance(file, io.FileIO):
        vars(file)["write"] = lambda data: when_there_is_room(lambda: io.FileIO.write(file, data))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def note(text: str) -> None:
    click.echo(text, err=True)


def note_error(text: str) -> None:
    note(f"{click.style('error:', fg='red', bold=True)} {text}")


def shown_path(path: os.PathLike[str]) -> str:
    """Word a path relative to the current folder, if it lies under that."""
    relative = os.path.relpath(path)
    return os.fspath(path) if relative.startswith("..") else relative


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print plain columns. They are fitted to a terminal, and left whole in a pipe, for grep."""
    cells = [[MISSING if value is None else str(value) for value in row] for row in rows]
    for line in styled_lines(bands(text_columns(*header), cells, terminal_width())):
        click.echo(line)


def print_labelled(pairs: Iterable[tuple[str, str | None]], *, indent: int = 0) -> None:
    """Print values beside their labels. An empty value is left out, and one may have several lines."""
    shown = [(label, value) for label, value in pairs if value]
    if width := terminal_width():
        room = width - indent - max((len(label) for label, _ in shown), default=0) - len(GAP)
        shown = [(label, _wrapped_lines(value, room)) for label, value in shown]
    for line in labelled_lines(shown):
        click.echo(" " * indent + line)


def _wrapped_lines(text: str, width: int) -> str:
    return "\n".join(part for line in text.splitlines() for part in wrapped(line, width))


def fail(message: str, exit_code: int, *, as_json: bool = False) -> NoReturn:
    if as_json:
        print_json({"error": message})
    note_error(message)
    sys.exit(exit_code)
