"""When each cue begins and ends, given the origin and the job's progress. Pure."""

from __future__ import annotations

import heapq
import math
from typing import TYPE_CHECKING, Iterator, NamedTuple, Sequence

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Cue


class Call(NamedTuple):
    """At the same time, ends come before beginnings."""

    time: float
    begins: bool
    cue: int
    turn: int  # of a cue that comes again


class Schedule:
    def __init__(self, cues: Sequence[Cue]) -> None:
        self.origin: float | None = None
        self._cues = cues
        self._calls: list[Call] = []
        self._at_steps = sorted(
            (cue["at_step"], index) for index, cue in enumerate(cues) if cue["at_step"] is not None
        )
        self._step_ends: dict[int, float] = {}  # by cue

    @property
    def steps(self) -> list[int]:
        """Those that cues still wait for."""
        return [step for step, _ in self._at_steps]

    @property
    def next_time(self) -> float:
        return self._calls[0].time if self._calls else math.inf

    def reach(self, step: int, at: float) -> None:
        """Note that a step of progress has ended. The first one is the origin."""
        if self.origin is None:
            self.origin = at
            for index, cue in enumerate(self._cues):
                if cue["at_step"] is None:
                    self._plan(index, 0)
        while self._at_steps and self._at_steps[0][0] <= step:
            _, index = self._at_steps.pop(0)
            self._step_ends[index] = at
            self._plan(index, 0)

    def due(self, index: int, turn: int) -> float:
        cue = self._cues[index]
        if cue["at_s"] is None:
            return round(self._step_ends[index], 6)
        assert self.origin is not None
        return round(self.origin + cue["at_s"] + turn * (cue["every_s"] or 0), 6)

    def turn_of(self, index: int, due: float) -> int:
        every_s = self._cues[index]["every_s"]
        return round((due - self.due(index, 0)) / every_s) if every_s else 0

    def calls_until(self, now: float) -> Iterator[Call]:
        while self.next_time <= now:
            call = heapq.heappop(self._calls)
            cue = self._cues[call.cue]
            if call.begins and cue["for_s"]:
                # A hair early, lest rounding put it after a cue that begins just then.
                heapq.heappush(self._calls, call._replace(time=call.time + cue["for_s"] - 1e-5, begins=False))
            if call.begins and cue["every_s"]:
                self._plan(call.cue, call.turn + 1)
            yield call

    def _plan(self, index: int, turn: int) -> None:
        heapq.heappush(self._calls, Call(self.due(index, turn), True, index, turn))
