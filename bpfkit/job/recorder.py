"""One rank's steps: their count, their times, the profiler's window and the end that `--steps` asks for."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
import time
from typing import IO, NamedTuple, NoReturn

from bpfkit.job.clock import StepClock
from bpfkit.job.profilers import HOOKS
from bpfkit.job.rank_settings import RankSettings, place, torch_group, write_info
from bpfkit.job.window import Window
from bpfkit.job.writing import say

_EXIT_PATIENCE_S = 10.0


class RecordedStep(NamedTuple):
    number: int
    end: float
    phase: str
    samples: int | None


def phase_of(step: int, warmup: int, profile_steps: int) -> str:
    if step <= warmup:
        return "warmup"
    # The step after the window waits for the slowest rank to export its trace.
    return "profiled" if profile_steps and step <= warmup + profile_steps + 1 else "measured"


class Recorder:
    def __init__(self, settings: RankSettings) -> None:
        self.count = 0
        self.explicit = False  # once `steps()` is in use, the optimizer hook counts nothing
        self._settings = settings
        self._resumed_at = 0
        self._clock: StepClock[RecordedStep] = StepClock()
        self._window: Window | None = None
        self._log: IO[bytes] | None = None
        self._pid: int | None = None
        self._leaving = False

    @property
    def active(self) -> bool:
        """Whether this is the rank itself, and not a helper process that was forked from it."""
        return self._pid in (None, os.getpid())

    def resume_at(self, count: int) -> None:
        """Go on from an earlier process's count. This process still has to warm up."""
        self.count = self._resumed_at = count

    def begin_step(self) -> None:
        settings = self._settings
        if self._leaving:  # a bare `except:` has swallowed the exit
            _exit_now()
        if self._window is None and settings.profile_hook:
            before = self._resumed_at + settings.warmup
            profiler = HOOKS[settings.profile_hook]()
            self._window = Window(profiler, before + 1, before + settings.profile_steps, settings.stem)
        if self._window is not None:
            self._window.enter_step(self.count + 1)

    def restart_clock(self) -> None:
        self._clock.restart()

    def end_step(self, samples: int | None) -> None:
        settings = self._settings
        if self._leaving:
            _exit_now()
        self.count += 1
        phase = phase_of(self.count - self._resumed_at, settings.warmup, settings.profile_steps)
        self._clock.lap(RecordedStep(self.count, time.time(), phase, samples or settings.batch_size))
        if self._window is not None:
            self._window.leave_step()
        if self._log is None:
            self._open()
        self._write_finished(wait=False)
        if settings.steps is not None and self.count >= settings.steps:
            self.leave(f"ending after {self.count} steps, as asked")

    def leave(self, why: str) -> NoReturn:
        """End this rank as a success. Every rank gets here at the same step."""
        self._leaving = True
        self.flush()
        if place()[0] == 0:
            say(why)
        group = torch_group()
        if group:
            # Whoever leaves first would cut the connections of those still in their last collective.
            with contextlib.suppress(RuntimeError):
                group.barrier()
        if threading.current_thread() is not threading.main_thread():
            _exit_now()
        _leave_torch_group_at_exit()
        threading.Thread(target=_exit_despite_other_threads, daemon=True).start()
        raise SystemExit(0)

    def flush(self) -> None:
        if not self.active:
            return
        if self._window is not None:
            self._window.close()
        with contextlib.suppress(RuntimeError):  # the job may be ending because its GPU has failed
            self._write_finished(wait=True)

    def _open(self) -> None:
        self._pid = os.getpid()
        self._log = self._settings.stem().with_suffix(".steps.jsonl").open("ab", buffering=0)
        if not self._settings.stem().with_suffix(".info.json").exists():
            write_info()

    def _write_finished(self, wait: bool) -> None:
        for step, ms in self._clock.finished(wait):
            line = {
                "step": step.number,
                "ms": round(ms, 4),
                "end": round(step.end, 6),
                "phase": step.phase,
                "samples": step.samples,
            }
            assert self._log is not None
            self._log.write(json.dumps(line).encode() + b"\n")


@functools.lru_cache(maxsize=None)
def _of_this_process() -> Recorder | None:
    settings = RankSettings.read(os.environ)
    if settings is None:
        return None
    recorder = Recorder(settings)
    atexit.register(recorder.flush)
    return recorder


def current() -> Recorder | None:
    """Return this rank's recorder, or None outside a job and in a rank's helper processes."""
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        return None
    recorder = _of_this_process()
    return recorder if recorder and recorder.active else None


def _leave_torch_group_at_exit() -> None:
    """Have the exit destroy torch's process group, and give up on that if it hangs.

    NCCL waits for CUDA graphs that the script never got to release.
    """
    begun = threading.Event()
    done = threading.Event()

    def leave() -> None:
        begun.set()
        try:
            group = torch_group()
            if group:
                group.destroy_process_group()
        finally:
            done.set()

    def guard() -> None:
        begun.wait()
        if not done.wait(_EXIT_PATIENCE_S):
            _exit_now()

    threading.Thread(target=guard, daemon=True).start()  # now, as no thread can start during the exit
    atexit.register(leave)


def _exit_despite_other_threads() -> None:
    """End the process if other threads keep it alive after the main one has ended.

    The script never reached the code that stops them, and Python would wait for them for ever.
    """
    threading.main_thread().join()
    time.sleep(_EXIT_PATIENCE_S)
    if any(thread.is_alive() and not thread.daemon for thread in threading.enumerate()):
        _exit_now()


def _exit_now() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(1 if hasattr(sys, "last_value") else 0)  # set when the script has died of an exception
