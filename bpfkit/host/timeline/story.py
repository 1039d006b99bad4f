"""What a host's timeline.jsonl tells, as stretches of time on that host's clock. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.host.timeline.events import is_fault

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Cue, Happening


class Stretch(NamedTuple):
    start: float
    stop: float  # infinite if the job ended first

    def overlaps(self, start: float, stop: float) -> bool:
        return self.start <= stop and start <= self.stop


class Act(NamedTuple):
    """One round of a cue, on one host."""

    cue: Cue
    occurrence: tuple[int, int]  # the cue's index and its round, which all hosts agree on
    began: Happening
    ended: Happening | None

    @property
    def host(self) -> str:
        return self.began["host"]

    @property
    def stretch(self) -> Stretch:
        start = self.began["time"]
        if self.cue.get("kills"):
            return Stretch(start, start)
        return Stretch(start, self.ended["time"] if self.ended else math.inf)


class Story(NamedTuple):
    host: str = ""  # whose file and clock it is
    cues: Sequence[Cue] = ()
    happenings: Sequence[Happening] = ()
    origin: float | None = None
    acts: Sequence[Act] = ()

    @classmethod
    def of(cls, host: str, cues: Sequence[Cue], lines: Iterable[Happening]) -> Story:
        happenings = sorted(lines, key=lambda line: line["time"])
        origin = next((line["time"] for line in happenings if line["kind"] == "origin"), None)
        story = cls(host, cues, happenings, origin)
        ends = {(line["host"], story.occurrence_of(line)): line for line in story.lines("ended")}
        acts = []
        for line in story.lines("began"):
            occurrence = story.occurrence_of(line)
            acts.append(Act(cues[line["cue"]], occurrence, line, ends.get((line["host"], occurrence))))
        return story._replace(acts=acts)

    def lines(self, kind: str, host: str | None = None) -> list[Happening]:
        return [line for line in self.happenings if line["kind"] == kind and host in (None, line["host"])]

    def occurrence_of(self, line: Happening) -> tuple[int, int]:
        cue = self.cues[line["cue"]]
        if not cue["every_s"]:
            return line["cue"], 0
        return line["cue"], round((line["due"] - (self.origin or 0) - (cue["at_s"] or 0)) / cue["every_s"])

    @property
    def recoveries(self) -> list[Stretch]:
        """From each failure until its host takes steps again."""
        resumptions = self.lines("resumed")

        def back_at(failure: Happening) -> float:
            later = (line for line in resumptions if line["time"] > failure["time"])
            return next((line["time"] for line in later if line["host"] == failure["host"]), math.inf)

        return [Stretch(failure["time"], back_at(failure)) for failure in self.lines("failed")]

    @property
    def faults(self) -> list[Stretch]:
        """When some host was dead, stopped or cut off on purpose."""
        return [act.stretch for act in self.acts if is_fault(act.cue)]

    @property
    def disturbances(self) -> list[Stretch]:
        """When any event was in force, or a host had yet to come back."""
        return [*(act.stretch for act in self.acts), *self.recoveries]


NO_STORY = Story()
