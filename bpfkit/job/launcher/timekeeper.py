"""Does this host's cues when they are due, and tells what was seen of each."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from typing import TYPE_CHECKING, Callable, NamedTuple, cast

from bpfkit.job.launch_spec import Spec
from bpfkit.job.launcher import rank_ends
from bpfkit.job.launcher.brake import Brake
from bpfkit.job.launcher.children import Children, living
from bpfkit.job.launcher.conditions import ConditionClient
from bpfkit.job.launcher.schedule import Call, Schedule

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Happening

_TAKES_HOLD_WITHIN_S = 30.0
_LOOK_AGAIN_S = 0.005


class Strike(NamedTuple):
    """A kill, a pause or a slowing."""

    call: Call
    time: float
    stopped_before_s: float
    victims: list[int]  # of a kill


class Timekeeper:
    def __init__(
        self,
        spec: Spec,
        children: Children,
        schedule: Schedule,
        tell: Callable[[Happening], None],
        before_kill: Callable[[int], None],
    ) -> None:
        self.schedule = schedule
        self.is_up = True  # whether this host's part of the job is meant to be running
        self._spec = spec
        self._children = children
        self._tell = tell
        self._before_kill = before_kill
        self._brake = Brake(children)
        self._unproven: list[Strike] = []
        self._in_force: dict[int, Strike] = {}  # by cue
        self._is_over = False
        self.conditions = ConditionClient(spec) if any("condition" in cue for cue in spec.cues) else None

    @property
    def holds_restart_back(self) -> bool:
        return any(strike.victims for strike in self._in_force.values())

    def keep(self, ahead_s: float = 0) -> float:
        """Do what is due. Returns how long what is in force needs no tending."""
        for call in () if self._is_over else self.schedule.calls_until(time.time() + ahead_s):
            if self._spec.cues[call.cue]["host"] in (None, self._spec.host.name):
                self._do(call)
        rest_s = self._brake.tend()
        self._prove()
        for answer in self.conditions.answers() if self.conditions else ():
            self._tell(answer)
        return min(rest_s, _LOOK_AGAIN_S if self._unproven else math.inf)

    def wind_up(self) -> None:
        """End what is in force, and do no more cues."""
        self._is_over = True
        for index in list(self._in_force):
            self._end(index)
        if self.conditions:
            conditions, self.conditions = self.conditions, None
            for answer in conditions.close():
                self._tell(answer)

    def _do(self, call: Call) -> None:
        if "condition" in self._spec.cues[call.cue]:
            assert self.conditions
            change = self.conditions.begin if call.begins else self.conditions.end
            change(call.cue, self.schedule.due(call.cue, call.turn))
        elif call.begins:
            self._begin(call)
        elif call.cue in self._in_force:
            self._end(call.cue)

    def _begin(self, call: Call) -> None:
        cue, kills = self._spec.cues[call.cue], "kills" in self._spec.cues[call.cue]
        self._children.survey()
        struck = self._victims() if kills else self._children.pids
        if not (self.is_up and struck):
            if cue["source"] == "asked":
                self._note("missed", call, time.time(), why="its part of the job was not running")
            else:
                self._note("began", call, time.time(), seen={"processes": 0})
            return
        if kills:
            self._before_kill(call.cue)  # first, so that the others hear of it before they feel it
        strike = Strike(call, time.time(), self._brake.stopped_s, struck if kills else [])
        self._unproven.append(strike)
        if cue["for_s"] or not kills:
            self._in_force[call.cue] = strike
            self._set_brake()
        for pid in strike.victims:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)

    def _victims(self) -> list[int]:
        """With no policy, spare what may start the ranks again, as torchrun does."""
        ranks = rank_ends.pids_in(self._spec.out) if self._spec.restart == "never" else None
        return [pid for pid in self._children.pids if not ranks or pid in ranks]

    def _end(self, index: int) -> None:
        self._brake.tend()
        self._prove()
        strike = self._in_force.pop(index, None)
        self._set_brake()
        if strike is None:
            return
        if strike in self._unproven and not strike.victims:
            self._miss(strike)
        else:
            stopped_s = round(self._brake.stopped_s - strike.stopped_before_s, 6)
            seen = {} if strike.victims else {"stopped_s": stopped_s}
            self._note("ended", strike.call, time.time(), seen=seen)

    def _set_brake(self) -> None:
        shares = (self._spec.cues[index].get("running_share", 1) for index in self._in_force)
        self._brake.set(min(shares, default=1))

    def _prove(self) -> None:
        for strike in list(self._unproven):
            if strike.victims:
                processes = 0 if living(strike.victims) else len(strike.victims)
            else:
                processes = self._brake.processes
            if processes:
                self._unproven.remove(strike)
                self._note("began", strike.call, strike.time, seen={"processes": processes})
            elif time.time() > strike.time + _TAKES_HOLD_WITHIN_S:
                self._miss(strike)

    def _miss(self, strike: Strike) -> None:
        self._unproven.remove(strike)
        self._in_force.pop(strike.call.cue, None)
        self._set_brake()
        why = f"its processes were not seen to {'end' if strike.victims else 'stop'}"
        self._note("missed", strike.call, strike.time, why=why)

    def _note(self, kind: str, call: Call, at: float, **details: object) -> None:
        due = self.schedule.due(call.cue, call.turn)
        line = {"kind": kind, "host": self._spec.host.name, "time": at, "cue": call.cue, "due": due}
        self._tell(cast("Happening", {**line, **details}))
