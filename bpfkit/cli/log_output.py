"""Prints logs of any size, as text or as JSON. They come in pieces, and none is kept in memory."""

import json
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import click

from bpfkit.cli.terminal import Terminal

_LABELLED_AT_ONCE = 1 << 16  # characters; if all of them end a line, labels make them 30 times as many


class PrintedLogs(Terminal):
    """Prints each piece as it comes. If they are `labelled`, every line starts with its host and file."""

    def __init__(self, *, labelled: bool) -> None:
        super().__init__()
        self._labelled = labelled
        self._open_line: str | None = None  # the label of a line whose end has not come yet

    def log(self, host: str, name: str, text: str) -> None:
        if not self._labelled:
            super().log(host, name, text)
            return
        label = click.style(f"{host} {name.removesuffix('.log')} | ", dim=True)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        with self._printing:
            for start in range(0, len(text), _LABELLED_AT_ONCE):
                self._print(label, text[start : start + _LABELLED_AT_ONCE])

    def end_line(self) -> None:
        if self._open_line:
            click.echo()
        self._open_line = None

    def _print(self, label: str, text: str) -> None:
        if self._open_line != label:
            self.end_line()
        opening = "" if self._open_line else label
        click.echo(opening + text[:-1].replace("\n", f"\n{label}") + text[-1], nl=False)
        self._open_line = None if text[-1] == "\n" else label


class JsonLogs(Terminal):
    """Gathers the pieces in a file, since those of several logs come mixed and JSON has each log whole."""

    def __init__(self, spool: IO[bytes]) -> None:
        super().__init__()
        self._spool = spool
        self._spooling = threading.Lock()
        # By the keys and values that name a log: where its pieces start in the spool, and their sizes.
        self._pieces: dict[tuple[tuple[str, str], ...], list[tuple[int, int]]] = {}

    def log(self, host: str, name: str, text: str) -> None:
        self.add({"host": host, "file": name}, text)

    def add(self, log: Mapping[str, str], text: str) -> None:
        escaped = json.dumps(text)[1:-1].encode()
        with self._spooling:
            self._pieces.setdefault(tuple(log.items()), []).append((self._spool.tell(), len(escaped)))
            self._spool.write(escaped)

    def print(self, **heading: str) -> None:
        """Print an object of `heading` and `logs`, with a line for each log."""
        click.echo(f'{{{_members(heading)}"logs": [', nl=False)
        for number, (log, pieces) in enumerate(sorted(self._pieces.items())):
            click.echo(f'{"," if number else ""}\n  {{{_members(dict(log))}"text": "', nl=False)
            for start, size in pieces:
                self._spool.seek(start)
                click.echo(self._spool.read(size).decode(), nl=False, color=True)  # no colours to look for
            click.echo('"}', nl=False)
        click.echo("\n]}")


@contextmanager
def json_logs(**heading: str) -> Iterator[JsonLogs]:
    """Print the logs that the block gathers, unless it fails."""
    with tempfile.TemporaryFile() as spool:
        logs = JsonLogs(spool)
        yield logs
        logs.print(**heading)


@contextmanager
def printed_logs(*, labelled: bool) -> Iterator[PrintedLogs]:
    logs = PrintedLogs(labelled=labelled)
    try:
        yield logs
    finally:
        logs.end_line()


def _members(values: Mapping[str, str]) -> str:
    return "".join(f"{json.dumps(key)}: {json.dumps(value)}, " for key, value in values.items())
