"""Writes a rank's Python stack down while it takes no step, so that a hang can be named.

A thread does that. A signal would break into the script's system calls.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Callable

from bpfkit.job.writing import write_json

_LOOK_EVERY_S = 2.0
_DEEPEST = 60
_OUR_FOLDERS = Path(__file__).parents[0], Path(__file__).parents[1]


class StallWatch:
    def __init__(self, count: Callable[[], int], stem: Callable[[], Path]) -> None:
        self.trainer = threading.get_ident()  # the thread that takes the steps
        self._count = count
        self._stem = stem
        self._written: Path | None = None
        threading.Thread(target=self._watch, name="bpfkit-stall-watch", daemon=True).start()

    def forget(self) -> None:
        """Remove the stack, which is out of date."""
        written, self._written = self._written, None
        if written:
            with contextlib.suppress(OSError):
                written.unlink()

    def _watch(self) -> None:
        while True:
            before = self._count()
            time.sleep(_LOOK_EVERY_S)
            if self._count() != before:
                self.forget()
                continue
            with contextlib.suppress(Exception):  # nothing here is worth a word in the job's log
                self._write()

    def _write(self) -> None:
        frames = [
            {"file": frame.f_code.co_filename, "line": line, "function": frame.f_code.co_name}
            for frame, line in traceback.walk_stack(sys._current_frames()[self.trainer])
            if Path(frame.f_code.co_filename).parent not in _OUR_FOLDERS
        ]
        self._written = self._stem().with_suffix(".stack.json")
        write_json(self._written, {"step": self._count(), "frames": frames[:_DEEPEST]})
