"""Notes, logs and progress bars, for a person or a log file."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar, cast

import click

from bpfkit.cli.output import note_error, print_json
from bpfkit.errors import fold
from bpfkit.runs.listener import Advance, Listener, Task

if TYPE_CHECKING:
    from bpfkit.remote.replies import Replies


ReplyT = TypeVar("ReplyT", bound=Mapping[str, object])

_STEP_IN_A_FILE_EVERY_S = 60


class Terminal(Listener):
    def __init__(self, *, logs_to_stderr: bool = False) -> None:
        self._logs_to_stderr = logs_to_stderr
        self._show_step: Callable[[str], object] = lambda step: None
        self._printing = threading.Lock()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)  # not click.echo, which would go round a progress bar

    def log(self, host: str, name: str, text: str) -> None:
        with self._printing:
            click.echo(text, nl=False, err=self._logs_to_stderr)

    def step(self, done: int, total: int | None) -> None:
        self._show_step(f"step {done:,} of {total:,}" if total else f"step {done:,}")

    @contextmanager
    def progress(self, task: Task) -> Iterator[Advance]:
        if task.total is not None or not sys.stderr.isatty():
            self.note(task.label)
        before = self._show_step
        try:
            with self._bar(task) if sys.stderr.isatty() else self._occasional_lines() as advance:
                yield advance
        finally:
            self._show_step = before

    @contextmanager
    def _occasional_lines(self) -> Iterator[Advance]:
        said_at = time.monotonic()

        def say_if_due(step: str) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= _STEP_IN_A_FILE_EVERY_S:
                said_at = time.monotonic()
                self.note(f"  at {step}")

        self._show_step = say_if_due
        yield lambda count: None

    @contextmanager
    def _bar(self, task: Task) -> Iterator[Advance]:
        from rich import progress, table
        from rich.console import Console

        console = Console(stderr=True)
        amount = [progress.DownloadColumn(True), progress.TransferSpeedColumn()] if task.in_bytes else []
        bar = [progress.BarColumn(), progress.TaskProgressColumn(), *amount, progress.TimeRemainingColumn()]
        spinner = [
            progress.SpinnerColumn("line" if console.options.ascii_only else "dots"),
            # Only this column wraps, so that a long label leaves room for the step.
            progress.TextColumn("{task.description}", markup=False, table_column=table.Column()),
            progress.TextColumn("{task.fields[step]}"),
            progress.TimeElapsedColumn(),
        ]
        columns = spinner if task.total is None else bar
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as shown:
            shown_task = shown.add_task(task.label, total=task.total, step="")
            self._show_step = lambda step: shown.update(shown_task, step=step)
            yield lambda count: shown.advance(shown_task, count)


def print_commands(replies: Mapping[str, Mapping[str, object]]) -> None:
    """Print the `commands` that a dry run would have run."""
    for host, reply in replies.items():
        click.secho(f"{host}:", bold=True)
        commands = cast(list[str], reply.get("commands")) or ["(nothing to do)"]
        for line in "\n".join(commands).splitlines():
            click.echo(f"  {line}")


def print_replies(
    replies: "Replies[ReplyT]",
    describe: Callable[[ReplyT], str],
    *,
    as_json: bool,
    dry_run: bool = False,
    **heading: object,
) -> int:
    """Print what each host did, those that did the same as one, and return the exit code."""
    Terminal().relay(replies.ok)
    if as_json:
        hosts = [{"host": host, **reply} for host, reply in replies.ok.items()]
        hosts += [{"host": host, "error": str(problem)} for host, problem in replies.failed.items()]
        print_json({**heading, "hosts": hosts})
    elif dry_run:
        print_commands(replies.ok)
    else:
        for line in fold((host, describe(reply)) for host, reply in replies.ok.items()):
            click.echo(line)
    return report_failures(replies)


def report_failures(replies: "Replies[ReplyT]") -> int:
    if not replies.failed:
        return 0
    note_error(str(replies.error()))
    return replies.error().exit_code
