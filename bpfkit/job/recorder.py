"""One rank's steps: their count, their times, the profiler's window and the end that `--steps` asks for."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import os
import sys
import threading
import time
from typing import NoReturn

from bpfkit.job import rank_info
from bpfkit.job.clock import StepClock, wait_for_jax
from bpfkit.job.phases import Phases
from bpfkit.job.profilers import HOOKS
from bpfkit.job.rank_settings import RankSettings, place, torch_group
from bpfkit.job.sharing import Sharing
from bpfkit.job.step_log import RecordedStep, SentBytes, StepLog
from bpfkit.job.window import Window
from bpfkit.job.writing import say

_EXIT_PATIENCE_S = 10.0


class Recorder:
    def __init__(self, settings: RankSettings) -> None:
        self.count = 0
        self.explicit = False  # once `steps()` is in use, the optimizer hook counts nothing
        self.sharing = Sharing()
        self._noted_sharing: Sharing | None = None
        self._settings = settings
        self._phases = Phases.plan(settings.warmup, settings.profile_steps, settings.steps)
        self._clock: StepClock[RecordedStep] = StepClock()
        self._sent = SentBytes(settings.data_interface)
        self._sent_in_pause: int | None = None
        self._untimed_ms = 0.0
        self._window: Window | None = None
        self._log: StepLog | None = None
        self._pid: int | None = None
        self._leaving = False

    @property
    def active(self) -> bool:
        """Whether this is the rank itself, and not a helper process that was forked from it."""
        return self._pid in (None, os.getpid())

    def resume_at(self, count: int) -> None:
        """Go on from an earlier process's count. This process still has to warm up."""
        settings = self._settings
        self.count = count
        self._phases = Phases.plan(count + settings.warmup, settings.profile_steps, settings.steps)

    def begin_step(self) -> None:
        settings = self._settings
        if self._leaving:  # a bare `except:` has swallowed the exit
            _exit_now()
        if self._window is None and settings.profile_hook:
            steps = self._phases.window
            self._window = Window(HOOKS[settings.profile_hook](), steps.start, steps.stop - 1, settings.stem)
        if self._window is not None:
            self._window.enter_step(self.count + 1)

    def restart_clock(self) -> None:
        if sent := self._sent.since_last_asked():
            self._sent_in_pause = (self._sent_in_pause or 0) + sent
        self._clock.restart()

    def end_step(self, samples: int | None) -> None:
        settings, phases = self._settings, self._phases
        if self._leaving:
            _exit_now()
        self.count += 1
        phase = phases.of(self.count)
        is_last = settings.steps is not None and self.count >= settings.steps
        if is_last or phase != phases.of(self.count + 1):
            wait_for_jax()  # so that each phase's time holds its own work, and no other's
        self._clock.lap(
            RecordedStep(
                step=self.count,
                end=time.time(),
                phase=phase,
                samples=samples or settings.batch_size,
                traced=self.count in phases.window,
                sent_bytes=self._sent.since_last_asked(),
                sent_in_pause_bytes=self._sent_in_pause,
            )
        )
        self._sent_in_pause = None
        if self._window is not None:
            self._window.leave_step()
        if self._log is None:
            self._pid = os.getpid()
            self._log = StepLog(settings.stem().with_suffix(".steps.jsonl"))
        if self.sharing != self._noted_sharing:
            self._noted_sharing = dataclasses.replace(self.sharing)
            rank_info.note(sharing=dataclasses.asdict(self.sharing))
        self._write_finished(wait=False)
        if is_last:
            self.leave(f"ending after {self.count} steps, as asked")

    def end_loop(self) -> None:
        """Note how much of a loop's work was still to be done, and so is in no step's time."""
        behind_ms = wait_for_jax()
        if behind_ms and self._phases.of(self.count) == "measured":
            self._untimed_ms += behind_ms
            rank_info.note(untimed_ms=round(self._untimed_ms, 3))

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

    def _write_finished(self, wait: bool) -> None:
        for step, ms, late_ms in self._clock.finished(wait):
            assert self._log is not None
            self._log.write(step, ms, late_ms)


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
