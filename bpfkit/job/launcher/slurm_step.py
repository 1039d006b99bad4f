"""Notices the end of the Slurm step that started the launcher. Slurm cannot signal an engine's containers."""

from __future__ import annotations

import fcntl
from pathlib import Path


class StepWatch:
    def __init__(self, lock: Path) -> None:
        self._lock = lock
        self._was_held = False  # or else locks do nothing on this file system
        self.has_ended()

    def has_ended(self) -> bool:
        try:
            with self._lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            self._was_held |= isinstance(error, BlockingIOError)
            return False
        return self._was_held
