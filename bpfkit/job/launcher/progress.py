"""How far this host's ranks have got, by their logs. A step that a restart repeats does not count twice."""

from __future__ import annotations

import json
import math
import os
import re
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

from bpfkit.job.journal import Tail

if TYPE_CHECKING:
    from bpfkit.protocol.results import StepLine

_MOST_WAITING = 1000


class Reach(NamedTuple):
    step: int  # of progress since the run began
    time: float  # when that step ended
    is_told: bool  # the rank tells its own step number
    is_later: bool  # it is in a later life, whose count goes on from the earlier ones

    def counts(self, job_tells: bool) -> bool:
        """Where some rank tells which steps are repeated, the mere count of another says nothing."""
        return self.is_told or not (self.is_later and job_tells)


class OwnNumber(NamedTuple):
    number: float
    counted: int
    time: float


class RankProgress:
    """Turns one rank's count into progress. Pure.

    In its first life they are the same. From then on, progress moves as the number that the rank tells.
    """

    def __init__(self) -> None:
        self.is_later = False
        self._born = -math.inf
        self._first_count: int | None = None  # of this life
        self._is_own_count = False
        self._repeated: int | None = 0  # None until this life has told where it is
        self._waiting: deque[OwnNumber] = deque(maxlen=_MOST_WAITING)  # for their steps, which tell the life
        self._last: OwnNumber | None = None
        self._last_progress = 0
        self._stride = 1  # a job may number its steps by their samples

    def take_metric(self, line: Mapping[str, Any]) -> None:
        if line.get("counted") is not None:
            self._waiting.append(OwnNumber(line["step"], line["counted"], line["time"]))
        elif line["name"] == "step" and line["step"] is not None and isinstance(line["value"], (int, float)):
            self._waiting.append(OwnNumber(line["value"], line["step"], line["time"]))

    def take_step(self, line: StepLine) -> Reach | None:
        if "born" in line or self._first_count is None:
            self._begin_life(line)
        while self._waiting and self._waiting[0].time <= line["end"]:
            self._place(self._waiting.popleft())
        if self._is_own_count:
            return Reach(line["step"], line["end"], is_told=True, is_later=False)
        if self._repeated is None:
            return None
        return Reach(line["step"] - self._repeated, line["end"], self._last is not None, self.is_later)

    def _begin_life(self, line: StepLine) -> None:
        self._is_own_count = line.get("is_own_count", False)
        self.is_later = self._first_count is not None and not self._is_own_count
        self._born, self._first_count = line.get("born", -math.inf), line["step"]
        if self._last:
            self._repeated = None

    def _place(self, own: OwnNumber) -> None:
        if own.time < self._born or own.counted < (self._first_count or 0):
            return
        last = self._last
        if last and self.is_later:
            progress = self._last_progress + round((own.number - last.number) / self._stride)
            self._repeated = own.counted - progress
        elif last and own.counted > last.counted and own.number > last.number:
            self._stride = max(1, round((own.number - last.number) / (own.counted - last.counted)))
        self._last, self._last_progress = own, own.counted - (self._repeated or 0)


class ProgressWatch:
    def __init__(self, out: Path, nproc: int) -> None:
        self.stepped_at = -math.inf
        self._out = out
        self._nproc = nproc
        self._ranks: dict[str, tuple[RankProgress, Tail, Tail]] = {}

    @property
    def has_later_lives(self) -> bool:
        return any(progress.is_later for progress, _, _ in self._ranks.values())

    def look(self) -> list[Reach]:
        """Tell of the steps that have ended since the last look, in their order."""
        if len(self._ranks) < self._nproc:
            self._find_ranks()
        reaches = []
        for progress, steps, metrics in self._ranks.values():
            lines = _new_lines(steps)  # first, so that their metrics are there
            for metric in _new_lines(metrics):
                progress.take_metric(metric)
            for line in lines:
                self.stepped_at = max(self.stepped_at, line["end"])
                reaches.append(progress.take_step(line))
        return sorted(filter(None, reaches), key=lambda reach: reach.time)

    def _find_ranks(self) -> None:
        for name in os.listdir(self._out) if self._out.is_dir() else ():
            found = re.fullmatch(r"(rank\d+)\.steps\.jsonl", name)
            if found and name not in self._ranks:
                metrics = Tail(self._out / f"{found[1]}.metrics.jsonl")
                self._ranks[name] = RankProgress(), Tail(self._out / name), metrics


def _new_lines(tail: Tail) -> list[Any]:
    entries = []
    for line in tail.read_lines() if tail.size() > tail.offset else ():
        try:
            entries.append(json.loads(line))
        except ValueError:  # a kill has torn it
            continue
    return entries
