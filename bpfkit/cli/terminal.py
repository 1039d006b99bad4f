"""Notes, logs and progress bars, for a person or a log file."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import note, print_json
from bpfkit.errors import fold
from bpfkit.runs.listener import Listener

if TYPE_CHECKING:
    from bpfkit.remote.replies import Replies

Json = dict[str, Any]


class Terminal(Listener):
    def __init__(self, *, logs_to_stderr: bool = False, label_logs: bool = False) -> None:
        self._logs_to_stderr, self._label_logs = logs_to_stderr, label_logs
        self._printing = threading.Lock()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)  # not click.echo, which would go round a progress bar

    def log(self, host: str, name: str, text: str) -> None:
        label = click.style(f"{host} {name.removesuffix('.log')} | ", dim=True)
        if self._label_logs:
            text = "".join(f"{label}{line}\n" for line in text.splitlines())
        with self._printing:
            click.echo(text, nl=False, err=self._logs_to_stderr)

    @contextmanager
    def progress(
        self, label: str, total: int | None = None, unit: str = ""
    ) -> Iterator[Callable[[int], None]]:
        if total is not None or not sys.stderr.isatty():
            self.note(label)
        if not sys.stderr.isatty():
            yield lambda count: None
            return
        from rich import progress
        from rich.console import Console

        amount = [progress.DownloadColumn(True), progress.TransferSpeedColumn()] if unit == "bytes" else []
        bar = [progress.BarColumn(), progress.TaskProgressColumn(), *amount, progress.TimeRemainingColumn()]
        spinner = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)]
        columns = [*spinner, progress.TimeElapsedColumn()] if total is None else bar
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as shown:
            task = shown.add_task(label, total=total)
            yield lambda count: shown.advance(task, count)


def print_commands(replies: Mapping[str, Json]) -> None:
    """A dry run's outcome."""
    for host, reply in replies.items():
        click.secho(f"{host}:", bold=True)
        for line in "\n".join(reply.get("commands") or ["(nothing to do)"]).splitlines():
            click.echo(f"  {line}")


def conclude(
    replies: "Replies[Json]",
    describe: Callable[[Json], str],
    *,
    as_json: bool,
    dry_run: bool = False,
    **heading: object,
) -> int:
    """Print what each host did, those that did the same as one, and return the exit code."""
    Terminal().relay(replies.ok)
    if as_json:
        failed = {host: {"error": str(problem)} for host, problem in replies.failed.items()}
        print_json(
            {**heading, "hosts": [{"host": host, **reply} for host, reply in (replies.ok | failed).items()]}
        )
    elif dry_run:
        print_commands(replies.ok)
    else:
        for line in fold((host, describe(reply)) for host, reply in replies.ok.items()):
            click.echo(line)
    return report_failures(replies)


def report_failures(replies: "Replies[Json]") -> int:
    if not replies.failed:
        return 0
    note(f"{click.style('error:', fg='red', bold=True)} {replies.error()}")
    return replies.error().exit_code
