"""A launcher's part in a run with cues, a restart policy or roles: its lives, and its end with the others."""

from __future__ import annotations

import math
import signal
import time
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from bpfkit.job.launch_spec import PlannedProcess, Purpose, Spec
from bpfkit.job.launcher.channel import VANISHED, Channel, Message
from bpfkit.job.launcher.children import Children, signal_name
from bpfkit.job.launcher.restart_policy import Restarts
from bpfkit.job.launcher.story import Story
from bpfkit.job.launcher.timekeeper import Timekeeper

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Happening

_LOOK_EVERY_S = 0.02
_LOOK_CLOSELY_EVERY_S = 0.004
_SAME_MOMENT_S = 0.02  # kills that are due together all strike, though the first one stops the job
_REST_AFTER_A_FALSE_START_S = 0.5
_OWN_END_WITHIN_S = 2.0  # what has ended another host's part may well be on its way here
_KILL_STRIKES_WITHIN_S = 0.5
_UNKILLABLE_AFTER_S = 60.0
_CANNOT_RUN = (126, 127)
_KILLED = 128 + signal.SIGKILL


class Failure(NamedTuple):
    rank: int | None
    log: str
    code: int
    why: str
    cue: int | None = None  # the kill that caused it


class Verdict(NamedTuple):
    """How this host's part is to end."""

    reason: str  # finished, stopped or failed
    why: str | None = None
    patience_s: float = 0  # for its ranks to end by themselves
    failure: Failure | None = None
    timed_out: bool = False
    failed_at: float | None = None  # if not just now; the others' ends must not pass for the cause


class Life(Enum):
    RUNNING = auto()
    FINISHED = auto()
    DYING = auto()
    GONE = auto()  # and the others have been told


class SharedRun:
    def __init__(
        self,
        spec: Spec,
        children: Children,
        start_again: Callable[[int, str], None],
        end: Callable[[Verdict], None],
    ) -> None:
        """`start_again` gets the number of the restart, and its cause."""
        self.channel = Channel.open(spec)
        self._story = Story(spec, self.channel)
        self._listeners: dict[str, Callable[[Message], None]] = {
            "progress": self._on_progress,
            "happening": self._story.hear_happening,
            "failed": self._on_failure,
            "ready": self._on_ready,
            "gone": self._on_gone,
            "finished": lambda message: self._restarts.finished(message.host, message.body["life"]),
            "ending": self._on_ending,
            VANISHED: self._on_vanishing,
        }
        self.rest_s = 0.0  # until the next tick is due
        self.ready: set[tuple[str, int]] = set()  # each host and stage that is
        self.is_starting = False  # some of this host's processes wait for an earlier role
        self._spec = spec
        self._children = children
        self._start_again = start_again
        self._end = end
        self._keeper = Timekeeper(spec, children, self._story.schedule, self._story.tell, self._before_kill)
        names = [host.name for host in spec.hosts]
        self._restarts = Restarts(spec.restart, names, [host.name for host in spec.hosts if host.nproc])
        self._life = Life.RUNNING
        self._life_since = time.time()
        self._is_condemned = False  # all have heard that this life is over
        self._rests_until = 0.0
        self._restarted_at: float | None = None  # until a step has followed
        self._cause = ""  # of the next restart
        self._last_kill: tuple[int, float] | None = None  # its cue and its time
        self._alone_since: float | None = None
        self._is_winding_up = False
        self._stop_at: tuple[float, Verdict] | None = None

    @property
    def readers(self) -> list[Any]:
        """What to wait for, besides `rest_s`."""
        return [self.channel, *filter(None, [self._keeper.conditions])]

    @property
    def expects_exits(self) -> bool:
        return self._life is not Life.RUNNING

    @property
    def is_down(self) -> bool:
        return self._life in (Life.DYING, Life.GONE)

    @property
    def has_had_its_steps(self) -> bool:
        return bool(self._spec.steps and self._story.progress >= self._spec.steps)

    @property
    def fatal_event(self) -> str | None:
        """Name the kill that this host's ranks have not got over, if there is one."""
        if self._last_kill and self._story.ranks.stepped_at < self._last_kill[1] + _KILL_STRIKES_WITHIN_S:
            return self._spec.cues[self._last_kill[0]]["what"]
        return None

    def tick(self) -> None:
        self._story.look(self._number)
        self._hear()
        self._note_resumption()
        rest_s = self._keeper.keep()
        if not self._is_winding_up:
            self._tend_life()
        self._hear()
        if not self._is_winding_up:
            self._end_if_over()
        if self._stop_at and time.monotonic() > self._stop_at[0]:
            self._end(self._stop_at[1])
        schedule = self._story.schedule
        is_close = (schedule.steps and self._spec.host.nproc) or self._life is Life.DYING
        look_s = _LOOK_CLOSELY_EVERY_S if is_close else _LOOK_EVERY_S
        next_s = math.inf if self._is_winding_up else schedule.next_time - time.time()
        self.rest_s = max(0, min(rest_s, look_s, next_s))

    def survives(self, process: PlannedProcess, code: int) -> bool:
        """Take in a process's bad end. Returns False if no restart can follow, so that the run fails."""
        name = signal_name(code)
        how = f"was ended by {name}" if name else f"exited with {code}"
        if process.purpose is Purpose.PROBE:
            how = "was not ready in time"
        failure = Failure(process.rank, process.log, code, f"{process.name} {how}")
        if self._spec.restart == "never" or self._is_winding_up or code in _CANNOT_RUN:
            if not (self.fatal_event or self._is_winding_up):
                self._story.tell(self._line_of(failure, self._spec.host.name, time.time()))
            return False
        if self._story.ranks.stepped_at < self._life_since:
            self._rests_until = time.monotonic() + _REST_AFTER_A_FALSE_START_S
        self._report(failure)
        return True

    def tell_ready(self, stage: int) -> None:
        self.channel.send("ready", stage=stage, life=self._number)

    def finish_here(self) -> None:
        """Tell the others that this host's ranks are done. It stays, since a restart may need it."""
        if self._life is Life.RUNNING:
            self._story.look(self._number, is_urgent=True)
            self._enter(Life.FINISHED)
            self.channel.send("finished", life=self._number)
            self._children.signal_all_but_servers(signal.SIGTERM)  # mpirun's other hosts wait for that

    def announce(self, reason: str, *, timed_out: bool) -> None:
        """Tell the others that this host's part ends for good, and leave nothing stopped."""
        if not self._is_winding_up:
            self.channel.send("ending", reason=reason, timed_out=timed_out)
        self._wind_up()

    def finish(self) -> None:
        self._story.finish()

    @property
    def _number(self) -> int:
        return self._restarts.lives[self._spec.host.name]

    @property
    def _has_restarted(self) -> bool:
        return self._story.has_later_lives or any(self._restarts.lives.values())

    def _hear(self) -> None:
        for message in self.channel.receive():
            if listener := self._listeners.get(message.kind):
                listener(message)

    def _note_resumption(self) -> None:
        stepped_at = self._story.ranks.stepped_at
        is_ready = not (self.is_down or self.is_starting or self._children.runs(Purpose.PROBE))
        if is_ready and not self._spec.host.nproc:
            stepped_at = time.time()  # a host with no ranks is back once its roles are ready
        if self._restarted_at is not None and stepped_at > self._restarted_at:
            self._restarted_at = None
            self._story.tell({"kind": "resumed", "host": self._spec.host.name, "time": stepped_at})

    def _enter(self, life: Life) -> None:
        self._life, self._life_since = life, time.time()
        self._keeper.is_up = life is Life.RUNNING

    def _wind_up(self) -> None:
        self._is_winding_up = True
        self._keeper.wind_up()

    def _conclude(self, verdict: Verdict) -> None:
        """End on what all launchers know alike, so that none has to be told."""
        self._wind_up()
        self._end(verdict)

    def _tend_life(self) -> None:
        if self._life is Life.RUNNING and self._spec.host.nproc and not self._spec.manual:
            if not (self.is_starting or self._children.runs(Purpose.RANK)) or self._waits_in_vain():
                self.finish_here()
        elif self._life is Life.DYING:
            if self._children.groups:
                self._children.signal_all(signal.SIGKILL)
            if self._children.groups or self._children.running:
                if time.time() > self._life_since + _UNKILLABLE_AFTER_S:
                    why = "its processes outlast SIGKILL, so it cannot start again"
                    self._end(Verdict("failed", why, failure=Failure(None, "launcher.log", 1, why)))
            elif self._is_condemned and not self._is_held_back:
                self._enter(Life.GONE)
                self.channel.send("gone")

    @property
    def _is_held_back(self) -> bool:
        return self._keeper.holds_restart_back or time.monotonic() < self._rests_until

    def _waits_in_vain(self) -> bool:
        """Tell whether this host has come back to peers that have finished, and takes no steps alone."""
        if not self._restarts.has_only_latecomers:
            self._alone_since = None
            return False
        self._alone_since = self._alone_since or time.time()
        return time.time() > max(self._alone_since, self._story.ranks.stepped_at) + self._spec.stop_grace_s

    def _end_if_over(self) -> None:
        spec, ranks = self._spec, self._story.ranks
        if self._restarts.is_over:
            is_left_over = self._children.runs(Purpose.RANK)
            self._conclude(Verdict("finished", patience_s=0 if is_left_over else spec.stop_grace_s))
        elif self.has_had_its_steps and self._has_restarted:
            ends_by_itself = self._restarted_at is None and not ranks.has_later_lives
            why = f"the job has had its {spec.steps} steps"
            self._conclude(Verdict("finished", why, spec.stop_grace_s if ends_by_itself else 0))

    def _before_kill(self, cue: int) -> None:
        self._last_kill = cue, time.time()
        rank = self._spec.first_rank if self._spec.host.nproc else None
        log = next((one.log for one in self._children.running.values() if one.rank == rank), "launcher.log")
        failure = Failure(rank, log, _KILLED, f"the event '{self._spec.cues[cue]['what']}' killed it", cue)
        if self._spec.restart == "never":
            self._story.tell(self._line_of(failure, self._spec.host.name, time.time()))
        else:
            self._report(failure)

    def _report(self, failure: Failure) -> None:
        self._story.look(self._number, is_urgent=True)
        self.channel.send("failed", failure=failure, life=self._number, step=self._story.step)
        self._enter(Life.DYING)

    @staticmethod
    def _line_of(failure: Failure, host: str, at: float) -> Happening:
        line: Happening = {"kind": "failed", "host": host, "time": at, "why": failure.why}
        if failure.cue is not None:
            line["cue"] = failure.cue
        return line

    def _on_progress(self, message: Message) -> None:
        self._restarts.stepped(message.host, message.body["life"])
        if self._story.hear_progress(message):
            self._restarts.progressed(is_told=message.body["reach"]["is_told"])

    def _on_ready(self, message: Message) -> None:
        if self._restarts.is_current(message.host, message.body["life"]):
            self.ready.add((message.host, message.body["stage"]))

    def _on_failure(self, message: Message) -> None:
        failure, is_own = Failure(*message.body["failure"]), message.host == self._spec.host.name
        response = self._restarts.failed(message.host, message.body["life"], by_kill=failure.cue is not None)
        if response is None or self._is_winding_up:
            return
        self.ready = {(host, stage) for host, stage in self.ready if host not in response.stops}
        step = message.body["step"]
        self._story.write({**self._line_of(failure, message.host, message.time), "step": step})
        self._story.look(self._number, is_urgent=True)
        if self._spec.host.name in response.stops:
            self._keeper.keep(_SAME_MOMENT_S)
            self._cause, self._is_condemned = f"on {message.host}, {failure.why}", True
            self._enter(Life.DYING)
            self._children.signal_all(signal.SIGKILL)
        if response.gives_up:
            why = f"{response.gives_up}; the last time, {failure.why}"
            self._story.write(
                {"kind": "gave_up", "host": message.host, "time": message.time, "step": step, "why": why}
            )
            said = f"the job is given up: {why}"
            failed = Verdict("failed", said, failure=failure, failed_at=message.time)
            self._conclude(failed if is_own else Verdict("stopped", said))

    def _on_gone(self, message: Message) -> None:
        if self._spec.host.name in self._restarts.gone(message.host) and not self._is_winding_up:
            if self._restarts.is_over:
                return
            self._is_condemned, self._last_kill = False, None
            self._enter(Life.RUNNING)
            self._restarted_at = time.time()
            self._story.tell({"kind": "restarted", "host": self._spec.host.name, "time": self._restarted_at})
            self._start_again(self._number, self._cause)

    def _on_ending(self, message: Message) -> None:
        if self._is_winding_up:
            return
        if message.body["reason"] == "finished":
            self._conclude(Verdict("finished", f"the job has finished on {message.host}"))
            return
        self._wind_up()
        why = f"the job has ended on {message.host}"
        verdict = Verdict("stopped", why, timed_out=message.body["timed_out"])
        self._stop_at = time.monotonic() + _OWN_END_WITHIN_S, verdict

    def _on_vanishing(self, message: Message) -> None:
        if not self._is_winding_up:
            why = f"the launcher on {message.host} has vanished, and its part cannot be restarted"
            self._story.write({"kind": "failed", "host": message.host, "time": message.time, "why": why})
            self._conclude(Verdict("failed", why, failure=Failure(None, "launcher.log", 1, why)))
