"""Notices the end of the Slurm step that started the launcher. Slurm cannot signal an engine's containers."""

from __future__ import annotations

import os
from pathlib import Path


class StepWatch:
    """The step holds a named pipe open for writing. That needs no lock, which a shared folder may lack."""

    def __init__(self, pipe: Path) -> None:
        self._pipe = pipe
        self._had_a_writer = False  # or else this file system has no pipes
        self.has_ended()

    def has_ended(self) -> bool:
        try:
            with open(os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
                has_a_writer = pipe.read(1) is None  # with none, the read meets the end of the file
        except OSError:
            return False
        self._had_a_writer |= has_a_writer
        return self._had_a_writer and not has_a_writer
