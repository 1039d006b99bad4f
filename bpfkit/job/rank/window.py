"""The window of steps during which a profiler runs."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from pathlib import Path
from typing import Callable, Iterator

from bpfkit.job.rank.profilers import ProfilerHook
from bpfkit.job.rank.script_profilers import SCRIPT_PROFILERS
from bpfkit.job.writing import say, wait_for_room


class Window:
    """Runs a profiler from the first step of the window to the last.

    A profiler that breaks is reported and dropped: the job is worth more than its trace.
    """

    def __init__(self, profiler: ProfilerHook, first: int, last: int, stem: Callable[[], Path]) -> None:
        self.has_given_way = False  # to a profiler of the script's own
        self._profiler = profiler
        self._first = first
        self._last = last
        self._find_stem = stem
        self._span = contextlib.ExitStack()
        self._step: int | None = None
        self._prepared = False
        self._closed = False
        self._exporting = False
        self._terminated = False
        self._stem: Path | None = None  # known once the profiler runs
        self._pid = os.getpid()

    def enter_step(self, step: int) -> None:
        if self._closed or step < self._first - 1 or step == self._step:
            return
        if step > self._last:
            self.close()
            return
        with self._reporting():
            if self._stem is None and self._profiler.is_taken_by_script():
                self._give_way()
                return
            if not self._prepared:
                self._pid = os.getpid()
                self._profiler.prepare()
                self._prepared = True
                SCRIPT_PROFILERS.give_way = self._give_way
            if step < self._first:
                return
            if self._stem is None:
                self._stem = self._find_stem()
                self._profiler.start(self._stem)
                self._swap_sigterm(signal.SIG_DFL, self._on_sigterm)
            self._span.enter_context(self._profiler.span(step))
            self._step = step

    def leave_step(self) -> None:
        self._span.close()
        self._step = None

    def close(self) -> None:
        """Write the trace of whatever has been seen."""
        if self._closed or self._stem is None or self._pid != os.getpid():
            return
        self._closed = self._exporting = True
        unfinished = self._step
        with self._reporting():
            self.leave_step()
            wait_for_room(self._stem)
            self._profiler.stop(self._stem, unfinished)
        self._exporting = False
        self._swap_sigterm(self._on_sigterm, signal.SIG_DFL)
        if self._terminated:
            _die_of_sigterm()

    def _give_way(self) -> None:
        if self._closed or (self._prepared and self._pid != os.getpid()):
            return
        self.has_given_way = True
        outcome = "the trace from this rank ends here" if self._stem else "no trace from this rank"
        say(f"{outcome}: the script runs a profiler of its own, whose traces `bpfkit report` reads too")
        self.close()
        if self._prepared and not self._stem:
            with self._reporting():
                self._profiler.cancel()
        self._closed = True

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
        if not self._exporting:
            self.close()
            _die_of_sigterm()

    @staticmethod
    def _swap_sigterm(old: object, new: Callable[..., None] | signal.Handlers) -> None:
        """Replace the handler of SIGTERM, if it is `old`.

        A handler of the script's own is left alone: it ends the script, which closes the window.
        """
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == old:
            signal.signal(signal.SIGTERM, new)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._closed = True
            say(f"no trace from this rank, the profiler failed: {error}")


def _die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
