"""The steps of a plan that bpfkit takes itself, and not through a tool."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Callable

from bpfkit.host.tools import Command


class OwnWork(Command):
    """A dry run shows it as a comment."""

    work: Callable[[], object]

    def __str__(self) -> str:
        return f"# {self.argv[0]}"


def own_work(description: str, work: Callable[[], object]) -> OwnWork:
    step = OwnWork([description])
    step.work = work
    return step


def remove_files(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
