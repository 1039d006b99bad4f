"""Marks all that a rank prints with its step and its time, in a copy that the launcher searches for metrics.

The log cannot tell either: ranks may share it, and text may reach it late, through a buffer or a pipe.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.job.journal import Journal

if TYPE_CHECKING:
    from bpfkit.job.rank.rank_settings import RankSettings

FOLDER_VARIABLE = "BPFKIT_PRINTED"  # set only for a job that has patterns
_MOST_EARLY_CHARACTERS = 1 << 20


class _Copy:
    """What this process writes to sys.stdout and sys.stderr. Only its first step shows it to be a rank."""

    def __init__(self) -> None:
        self.step = 0
        self.journal: Journal | None = None
        self._pid: int | None = None
        self._early: deque[tuple[int, float, str]] = deque()
        self._early_characters = 0

    def watch_streams(self) -> None:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            # Any other object passes its text on to the stream that it has replaced.
            if type(stream) is io.TextIOWrapper and not hasattr(stream, "copied_by_bpfkit"):
                self._watch(number, stream)

    def _watch(self, number: int, stream: io.TextIOWrapper) -> None:
        write = stream.write

        def write_and_copy(text: str) -> int:
            if text and isinstance(text, str):
                self._add(number, text)  # first, so that the log is never ahead of the copy
            return write(text)

        vars(stream).update(write=write_and_copy, copied_by_bpfkit=True)

    def _add(self, stream: int, text: str) -> None:
        if self.journal is None:
            self._early.append((stream, time.time(), text))
            self._early_characters += len(text)
            with contextlib.suppress(IndexError):  # another thread has emptied it
                while self._early_characters > _MOST_EARLY_CHARACTERS:
                    self._early_characters -= len(self._early.popleft()[2])
        elif self._pid == os.getpid():  # a forked helper does not know the step
            self.journal.add((stream, self.step, time.time(), text))

    def open(self, path: Path, steps_before: int) -> None:
        self.journal, self._pid = Journal(path), os.getpid()
        atexit.register(self.journal.finish)
        while self._early:
            stream, at, text = self._early.popleft()
            self.journal.add((stream, steps_before, at, text))


COPY = _Copy()


class OutputMarks:
    def __init__(self, settings: RankSettings) -> None:
        self._settings = settings
        self._folder = os.environ.get(FOLDER_VARIABLE)
        if self._folder:
            COPY.watch_streams()

    def mark(self, step: int) -> None:
        """Note that all further output is of this step."""
        if not self._folder:
            return
        COPY.step = step
        COPY.watch_streams()  # the script may have opened new ones
        if COPY.journal is None:
            COPY.open(Path(self._folder, self._settings.stem().name), step - 1)
        else:
            COPY.journal.flush()
