"""The launcher's life: start the plan, watch it, stop all of it, and say how it ended."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import signal
import time
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from bpfkit.job.launch_spec import LaunchError, PlannedProcess, Purpose, Spec
from bpfkit.job.launcher import log_space, rank_ends
from bpfkit.job.launcher.children import Children, signal_name
from bpfkit.job.launcher.controller_watch import ControllerWatch
from bpfkit.job.launcher.life import Life
from bpfkit.job.launcher.metric_process import AT_TARGET, MetricProcess
from bpfkit.job.launcher.metric_watch import MetricWatch
from bpfkit.job.launcher.shared_run import SharedRun, Verdict
from bpfkit.job.launcher.signals import Signals
from bpfkit.job.launcher.slurm_step import StepWatch
from bpfkit.job.pacing.pacer import PacerProcess
from bpfkit.job.writing import say, wait_for_room, write_json

_TICK_S = 0.2
_STOPPING_TICK_S = 0.05
_SURVEY_EVERY_S = 2.0
_HURRIED_GRACE_S = 1.0
_UNKILLABLE_AFTER_S = 30.0
_LAST_READING_S = 30.0
_HURRIED_LAST_READING_S = 1.0
_LAST_WORDS_S = 3.0
_SERVERS_END_WITHIN_S = 2.0
_RANKS_END_IS_HEARD_WITHIN_S = 0.3
_TERMINATED = 128 + signal.SIGTERM


class JobExit(NamedTuple):
    exit_code: int
    reason: str
    since: float  # when it was decided; the ranks may take long to end
    timed_out: bool = False


class BadEnd(NamedTuple):
    process: PlannedProcess
    code: int
    time: float


def _ending_now(exit_code: int, reason: str, *, timed_out: bool = False) -> JobExit:
    return JobExit(exit_code, reason, time.time(), timed_out)


def main(arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        say("usage: launch.py CONTROL/launch.json")
        return 2
    try:
        spec = Spec.parse(Path(arguments[0]).read_text(encoding="utf-8"))
    except (LaunchError, OSError, ValueError, KeyError) as error:
        say(f"cannot read {arguments[0]}: {error!r}")
        return 2
    supervisor = Supervisor(spec)
    with log_space.room_for_the_end(spec.control):
        if spec.mpi_key or spec.has_channel:  # the file outlives the job, and the keys must not
            file = Path(arguments[0])
            write_json(file, {**json.loads(file.read_bytes()), "mpi_key": None, "channel_secret": None})
        ending = supervisor.run()
    told = {**ending._asdict(), "time": time.time(), "teardown_crashes": supervisor.teardown_crashes}
    wait_for_room(spec.out / "exit.json")
    if supervisor.failure:
        write_json(spec.out / "failure.json", supervisor.failure)
    write_json(spec.out / "exit.json", told)
    return ending.exit_code


class Supervisor:
    def __init__(self, spec: Spec) -> None:
        self.teardown_crashes: list[int | None] = []  # the ranks that crashed after their training
        self.failure: dict[str, object] | None = None
        self._spec = spec
        self._signals = Signals(signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, AT_TARGET)
        self._children = Children(spec.control / "groups.json")
        self._life: Life | None = None
        self._failed_server: BadEnd | None = None
        self._shared: SharedRun | None = None
        self._controller = ControllerWatch(spec)
        self._time_is_up_at = time.monotonic() + (spec.timeout_s or math.inf)
        self._lingers_since: float | None = None
        self._ending: JobExit | None = None  # the first cause stands
        self._is_signalled = False
        self._terminate_at = math.inf
        self._kill_at: float | None = None
        self._survey_at = 0.0
        self._step = StepWatch(spec.control / "step") if spec.slurm_job else None

    def run(self) -> JobExit:
        spec = self._spec
        metrics, pacer = None, None
        try:
            spec.out.mkdir(parents=True, exist_ok=True)
            life = self._life = Life(spec, restarts=0)
            if spec.pacing:  # first, so that it holds no pipe of the search for metrics open
                pacer = PacerProcess(spec.pacing)
            if spec.metrics or spec.until:
                spec.printed.mkdir(exist_ok=True)
                metrics = MetricProcess(MetricWatch(spec, life.ranks))
            if spec.has_channel:  # after the forks, which would keep its connections open
                self._shared = SharedRun(spec, self._children, self._start_again, self._end_with)
            life.prepare()
            self._start_what_is_due()
            self._watch()
        except (LaunchError, OSError) as error:
            say(str(error))
            self._fail(None, "launcher.log", 2 if isinstance(error, LaunchError) else 1)
        finally:
            self._stop_everything()
            self._leave_the_others()
            if pacer:
                pacer.finish()
            if metrics:
                self._read_last_metrics(metrics)
            if self._life:
                self._life.clean_up()
        assert self._ending is not None
        return self._ending

    def _start_again(self, restarts: int, cause: str) -> None:
        life = self._life = Life(self._spec, restarts)
        self._failed_server = None
        rank_ends.forget_ends(self._spec.out)
        self.teardown_crashes.clear()
        for log in {"launcher.log", *(process.log for process in life.processes)}:
            self._append(log, [f"bpfkit: starting again, because {cause}"])
        life.prepare()
        self._start_what_is_due()

    def _start_what_is_due(self) -> None:
        life, shared = self._life, self._shared
        if not life or self._ending or (shared and shared.is_down):
            return
        failed = life.start_what_is_due(self._children, shared.ready if shared else ())
        if shared:
            shared.is_starting = life.is_starting
        if failed:
            self._append(failed.process.log, [f"bpfkit: {failed.message}"])
            self._fail(failed.process.rank, failed.process.log, failed.code)

    def _watch(self) -> None:
        """Wait until the ranks have ended, or it is time to end them."""
        while self._kill_at is None and self._job_runs():
            self._tick(_TICK_S)
            if lapse := self._controller.lapse():
                self._abandon(lapse.reason, lapse.why)
            if time.monotonic() > self._time_is_up_at:
                self._abandon("stopped", f"its {self._spec.timeout_s:g} s are over", timed_out=True)
            if time.monotonic() > self._terminate_at:
                self._terminate(self._spec.stop_grace_s)
        if self._ending is None:
            preempted = (self._spec.control / "preempted").exists()
            self._ending = _ending_now(0, "preempted" if preempted else "finished")
        if self._ending.exit_code == 0:
            # Without a channel, nothing tells whether the ranks of other hosts still need them.
            patience = time.monotonic() + (_SERVERS_END_WITHIN_S if self._shared else self._spec.stop_grace_s)
            self._tick_while(
                lambda: (
                    self._children.runs(Purpose.SERVER)
                    and self._kill_at is None
                    and time.monotonic() < patience
                )
            )

    def _read_last_metrics(self, metrics: MetricProcess) -> None:
        """Give the search some time to catch up. A signal or the time limit leaves it only a moment."""
        began = time.monotonic()

        def has_time() -> bool:
            is_hurried = self._is_signalled or time.monotonic() > self._time_is_up_at
            return time.monotonic() < began + (_HURRIED_LAST_READING_S if is_hurried else _LAST_READING_S)

        metrics.ask_to_finish()
        self._tick_while(lambda: metrics.is_running and has_time())
        metrics.kill()
        shutil.rmtree(self._spec.printed, ignore_errors=True)

    def _job_runs(self) -> bool:
        if self._ending is None and (self._spec.manual or self._shared):
            return True
        return self._children.runs(Purpose.RANK)

    def _tick(self, seconds: float) -> None:
        shared = self._shared
        rest_s, readers = (min(seconds, shared.rest_s), shared.readers) if shared else (seconds, [])
        for number in self._signals.wait(rest_s, readers):
            self._on_signal(number)
        for process, code in self._children.reap():
            self._on_exit(process, code)
        if shared:
            shared.tick()
            self._start_what_is_due()
            self._judge_failed_server(shared)
        if time.monotonic() >= self._survey_at:
            self._survey_at = time.monotonic() + _SURVEY_EVERY_S
            self._children.survey()
            for process in self._children.running.values():
                log_space.reserve(self._spec.out / process.log)
            self._end_if_it_lingers()
            if self._step and self._kill_at is None and self._step.has_ended():
                self._abandon("stopped", "its Slurm step has ended")

    def _end_if_it_lingers(self) -> None:
        """Stop what is left of a script some time after its ranks have had their `--steps`."""
        spec = self._spec
        is_exporting = bool(spec.profiler and spec.profiler.get("wrap"))  # that can take minutes
        if not spec.steps or self._ending or is_exporting or spec.manual:
            return
        if not rank_ends.have_had_their_steps(spec.out) or (self._shared and self._shared.expects_exits):
            self._lingers_since = None
        elif self._lingers_since is None:
            self._lingers_since = time.monotonic()
        elif time.monotonic() > self._lingers_since + spec.stop_grace_s:
            say(f"the script still runs {spec.stop_grace_s:g} s after its last step: stopping it")
            if self._shared:
                self._shared.finish_here()
            else:
                self._ending = _ending_now(0, "finished")
                self._terminate(_HURRIED_GRACE_S)

    def _tick_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            self._tick(_STOPPING_TICK_S)

    def _on_signal(self, number: int) -> None:
        self._is_signalled |= number in (signal.SIGINT, signal.SIGTERM)
        if number == AT_TARGET and self._ending is None:
            say("the target is reached: stopping the job")
            self._ending = _ending_now(0, "finished")
            self._terminate(self._spec.stop_grace_s)
        elif number == signal.SIGINT:
            self._ending = self._ending or _ending_now(128 + number, "stopped")
            self._announce()
            self._children.signal_started(number)
        elif number == signal.SIGTERM:
            self._ending = self._ending or _ending_now(_TERMINATED, "stopped")
            # A second signal is no cue: Slurm may signal every process, and our parents pass theirs on.
            is_urgent = (self._spec.control / "hurry").exists()
            self._terminate(_HURRIED_GRACE_S if is_urgent else self._spec.stop_grace_s)

    def _on_exit(self, process: PlannedProcess, code: int) -> None:
        shared = self._shared
        is_of_ranks = process.purpose not in (Purpose.SERVER, Purpose.PROBE)
        if self._ending is not None or (shared and (shared.expects_exits if is_of_ranks else shared.is_down)):
            return
        if code == 0:
            if shared and process.purpose is Purpose.PROBE:
                shared.tell_ready(process.stage)
            elif process.purpose is Purpose.BACKGROUND or (shared and process.purpose is Purpose.SERVER):
                say(f"{process.name} finished before the job, which runs on without it")
        elif process.purpose is Purpose.RANK and rank_ends.crashed_in_teardown(self._spec.out, process, code):
            self.teardown_crashes.append(process.rank)
        elif shared and process.purpose is Purpose.SERVER:
            self._failed_server = self._failed_server or BadEnd(process, code, time.time())
        else:
            self._on_failure(BadEnd(process, code, time.time()))

    def _judge_failed_server(self, shared: SharedRun) -> None:
        """A server may fail just because the ranks have left, so their end gets a moment to be heard."""
        if (end := self._failed_server) and time.time() > end.time + _RANKS_END_IS_HEARD_WITHIN_S:
            self._failed_server = None
            if not (self._ending or shared.is_down or shared.has_had_its_steps):
                self._on_failure(end)

    def _on_failure(self, end: BadEnd) -> None:
        shared = self._shared
        if self._failed_server and shared and not shared.has_had_its_steps:  # which came first
            end, self._failed_server = self._failed_server, None
        process, code = end.process, end.code
        notes = rank_ends.nccl_warnings(self._spec.out)
        if event := shared and shared.fatal_event:
            advice = "With --restart job or --restart host, bpfkit would start it again"
            notes.append(f"bpfkit: the event '{event}' has ended {process.name}. {advice}")
        elif name := signal_name(code):
            hint = ", which is how a lack of memory ends a process" if name == "SIGKILL" else ""
            notes.append(f"bpfkit: {process.name} was ended by {name}{hint}")
        self._append(process.log, notes)
        if not (shared and shared.survives(process, code)):
            self._fail(process.rank, process.log, code, end.time)

    def _end_with(self, verdict: Verdict) -> None:
        """End as the run's launchers have found together."""
        if self._ending is not None:
            return
        if verdict.failure:
            self._append(verdict.failure.log, [f"bpfkit: {verdict.why}"])
            self._fail(verdict.failure.rank, verdict.failure.log, verdict.failure.code, verdict.failed_at)
        elif verdict.reason == "stopped":
            self._abandon("stopped", str(verdict.why), timed_out=verdict.timed_out)
        else:
            if verdict.why:
                say(verdict.why)
            self._ending = _ending_now(0, "finished")
            self._terminate_at = time.monotonic() + verdict.patience_s

    def _announce(self) -> None:
        if self._shared:
            ending = self._ending or _ending_now(1, "failed")  # which is a fault of the launcher's own
            self._shared.announce(ending.reason, timed_out=ending.timed_out)

    def _leave_the_others(self) -> None:
        """Say goodbye, and wait a moment for what they still have to tell."""
        if shared := self._shared:
            shared.channel.say_goodbye()
            patience = time.monotonic() + _LAST_WORDS_S
            self._tick_while(lambda: not shared.channel.is_deserted and time.monotonic() < patience)
            shared.finish()

    def _abandon(self, reason: str, why: str, *, timed_out: bool = False) -> None:
        say(f"{why}: stopping the job")
        self._ending = self._ending or _ending_now(_TERMINATED, reason, timed_out=timed_out)
        self._terminate(self._spec.stop_grace_s)

    def _fail(self, rank: int | None, log: str, code: int, at: float | None = None) -> None:
        if self._ending is None:
            self._ending = _ending_now(code, "failed")
            self.failure = {"rank": rank, "exit_code": code, "log": log, "time": at or time.time()}
            with contextlib.suppress(OSError):  # a full disk must not keep the others running
                write_json(self._spec.out / "failure.json", self.failure)
        self._terminate(self._spec.stop_grace_s)

    def _terminate(self, grace_s: float) -> None:
        """Send SIGTERM once, and bring the time of SIGKILL forward to the end of this grace."""
        deadline = time.monotonic() + grace_s
        if self._kill_at is None:
            self._announce()
            self._children.signal_all(signal.SIGTERM)
        self._kill_at = min(deadline, self._kill_at or deadline)

    def _stop_everything(self) -> None:
        self._terminate(self._spec.stop_grace_s)
        self._tick_while(lambda: self._anything_lives() and time.monotonic() < (self._kill_at or 0))
        give_up_at = time.monotonic() + _UNKILLABLE_AFTER_S
        while self._anything_lives():
            if time.monotonic() > give_up_at:
                say(f"process groups {sorted(self._children.groups)} outlast SIGKILL")
                break
            self._children.signal_all(signal.SIGKILL)
            self._tick(_STOPPING_TICK_S)
        self._tick(0)

    def _anything_lives(self) -> bool:
        self._children.survey()
        return bool(self._children.groups)

    def _append(self, log: str, lines: Sequence[str]) -> None:
        with contextlib.suppress(OSError), (self._spec.out / log).open("ab") as file:
            file.writelines(os.fsencode(line) + b"\n" for line in lines)
