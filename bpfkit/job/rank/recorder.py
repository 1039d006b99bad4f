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

from bpfkit.job.journal import Journal
from bpfkit.job.pacing.lending import wait_for_pacer
from bpfkit.job.phases import Phases
from bpfkit.job.rank import earlier_lives, leaving, rank_info
from bpfkit.job.rank.clock import StepClock, wait_for_jax
from bpfkit.job.rank.lead_in import LeadIn
from bpfkit.job.rank.output_marks import OutputMarks
from bpfkit.job.rank.profilers import HOOKS
from bpfkit.job.rank.rank_settings import RankSettings, place
from bpfkit.job.rank.samples import SampleAccounts
from bpfkit.job.rank.sharing import Sharing
from bpfkit.job.rank.stall_watch import StallWatch
from bpfkit.job.rank.step_log import RecordedStep
from bpfkit.job.rank.traffic import Collectives, Sent
from bpfkit.job.rank.window import Window
from bpfkit.job.writing import harmless, say


class Recorder:
    def __init__(self, settings: RankSettings) -> None:
        self.count = 0  # of this process's steps, unless the checkpoint hook has set it
        self.explicit = False  # once `steps()` is in use, the optimizer hook counts nothing
        self.working_step = 0  # the last whose work has begun, and so the one that a metric belongs to
        self.updates = 0  # of any optimizer, in this step
        self.samples = SampleAccounts()
        self.sharing = Sharing()
        self._is_own_count = False
        self._earlier: int | None = None
        self._noted_sharing: Sharing | None = None
        self._settings = settings
        self._phases = Phases.plan(settings.warmup, settings.profile_steps, settings.steps)
        self.clock: StepClock[RecordedStep] = StepClock()
        self._output = OutputMarks(settings)
        self._bytes = Sent("bytes", settings.data_interface)
        self._packets = Sent("packets", settings.data_interface)
        self._collectives = Collectives()
        self._lead_in = LeadIn()
        self._sent_in_pause: int | None = None
        self._untimed_ms = 0.0
        self._window: Window | None = None
        self._log: Journal | None = None
        self._pid: int | None = None
        self._leaving = False
        self._longest_ms = 0.0
        self._stall_watch: StallWatch | None = None

    @property
    def active(self) -> bool:
        """Whether this is the rank itself, and not a helper process that was forked from it."""
        return self._pid in (None, os.getpid())

    @property
    def earlier(self) -> int:
        """The steps of this rank's earlier lives, which all that is written down adds to `count`."""
        if self._earlier is not None:
            return self._earlier
        return earlier_lives.last_count(self._settings.stem()) if self._settings.counts_on else 0

    def resume_at(self, count: int) -> None:
        """Go on from a checkpoint's count. This process still has to warm up."""
        settings = self._settings
        self._is_own_count, self._earlier = True, 0
        self.count = self.working_step = count
        self._phases = Phases.plan(count + settings.warmup, settings.profile_steps, settings.steps)

    @harmless
    def watch_for_stalls(self) -> None:
        if self._stall_watch is None:
            self._stall_watch = StallWatch(lambda: self.earlier + self.count, self._settings.stem)
        self._stall_watch.trainer = threading.get_ident()

    @harmless
    def begin_step(self) -> None:
        settings = self._settings
        if self._leaving:  # a bare `except:` has swallowed the exit
            leaving.exit_now()
        self.watch_for_stalls()
        if self._window is None and settings.profile_hook and not self.earlier:
            steps = self._phases.window
            self._window = Window(HOOKS[settings.profile_hook](), steps.start, steps.stop - 1, settings.stem)
        if self._window is not None:
            self._window.enter_step(self.count + 1)
        self._lead_in.step_began()

    def begin_first_step(self) -> None:
        """Begin it anew. Its clock waits for its work."""
        self.begin_step()
        self.take_back_work()

    @harmless
    def begin_work(self) -> None:
        """Note that the step's own work has begun. What a script prints until then is of the step before."""
        if self.working_step > self.count:
            return
        if self._earlier is None:  # only now is it sure which rank this is
            self._earlier = self.earlier
            if self._earlier:
                self._phases = Phases.plan(self._settings.warmup, 0, None)
        self.working_step = self.count + 1
        self._output.mark(self.earlier + self.working_step)
        if not self.explicit:
            if self.count == 0:
                self.restart_clock()
            self._lead_in.work_began(self.working_step)

    @harmless
    def take_back_work(self) -> None:
        """Note that the work since the last step's end was not the next one's, as in a GAN's second half."""
        if self.working_step > self.count:
            self.working_step = self.count
            self._output.mark(self.earlier + self.working_step)

    @harmless
    def restart_clock(self) -> None:
        self._packets.since_last_asked()
        if sent := self._bytes.since_last_asked():
            self._sent_in_pause = (self._sent_in_pause or 0) + sent
        if self._collectives.since_last_asked() and self.count:
            rank_info.note(exchanges_between_loops=True)
        self.clock.restart()

    def end_step(self, declared_samples: int | None = None, tokens: int | None = None) -> None:
        if self._leaving:
            leaving.exit_now()
        self.begin_work()
        self.count += 1
        # The counts of later lives may differ from rank to rank, so there the launchers end the job.
        is_last = self._settings.steps is not None and self.count >= self._settings.steps and not self.earlier
        self._record_step(declared_samples, tokens, is_last=is_last)
        if is_last:
            self.flush()
            rank_info.note_end("steps")
            self.leave(f"ending after {self.count} steps, as asked")

    @harmless
    def _record_step(self, declared_samples: int | None, tokens: int | None, *, is_last: bool) -> None:
        settings, phases = self._settings, self._phases
        phase = phases.of(self.count)
        if is_last or phase != phases.of(self.count + 1):
            wait_for_jax()  # so that each phase's time holds its own work, and no other's
        if settings.pacer and phase == "warmup":
            wait_for_pacer(settings.pacer)  # however short the warm-up, its connections are paced after it
        work = self.samples.take()
        self.clock.lap(
            RecordedStep(
                step=self.earlier + self.count,
                end=round(time.time(), 6),
                phase=phase,
                samples=declared_samples or work.samples or settings.batch_size,
                basis="declared" if declared_samples else "confirmed" if work.samples else None,
                tokens=tokens,
                traced=self.count in phases.window and not (self._window and self._window.has_given_way),
                passes=work.passes,
                fed=work.fed,
                updates=self.updates,
                collectives=self._collectives.since_last_asked(),
                sent_bytes=self._bytes.since_last_asked(),
                sent_packets=self._packets.since_last_asked(),
                sent_in_pause_bytes=self._sent_in_pause,
                born=None if self._log else round(earlier_lives.birth(), 6),
                is_own_count=None if self._log else self._is_own_count or None,
            )
        )
        self._sent_in_pause, self.updates = None, 0
        if self._window is not None:
            self._window.leave_step()
        if self._log is None:
            self._pid = os.getpid()
            self._log = Journal(settings.stem().with_suffix(".steps.jsonl"))
        if self.sharing != self._noted_sharing:
            self._noted_sharing = dataclasses.replace(self.sharing)
            rank_info.note(sharing=dataclasses.asdict(self.sharing), marks_steps=self.explicit)
        rank_info.write()
        self._write_finished(wait=False)

    @harmless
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
        leaving.leave(self._longest_ms / 1000)

    def at_exit(self) -> None:
        self.flush()
        if not self.active or hasattr(sys, "last_value"):  # that is set when an exception ends the script
            return
        if self.count:
            rank_info.note_end("script")
        if self._stall_watch:
            self._stall_watch.forget()

    @harmless
    def flush(self) -> None:
        if not self.active:
            return
        if self._window is not None:
            self._window.close()
        self.write_steps()

    @harmless
    def write_steps(self) -> None:
        """Wait for the GPU, and log all steps so far."""
        with contextlib.suppress(RuntimeError):  # the job may be ending because its GPU has failed
            self._write_finished(wait=True)

    def _write_finished(self, wait: bool) -> None:
        for step, lap in self.clock.finished(wait):
            assert self._log is not None
            self._log.add(step.line(lap))
            if step.phase == "measured":
                self._longest_ms = max(self._longest_ms, lap.ms)
        if self._log and wait:
            self._log.finish()


@functools.lru_cache(maxsize=None)
def _of_this_process() -> Recorder | None:
    settings = RankSettings.read(os.environ)
    if settings is None:
        return None
    recorder = Recorder(settings)
    atexit.register(recorder.at_exit)
    return recorder


def current() -> Recorder | None:
    """Return this rank's recorder, or None outside a job and in a rank's helper processes."""
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        return None
    recorder = _of_this_process()
    return recorder if recorder and recorder.active else None
