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
    is_told: bool  # by the rank's own step number
    is_later: bool  # it is in a later life, whose count goes on from the earlier ones
    has_numbers: bool = True  # the rank gives some, whether or not they can be followed

    def counts(self, job_tells: bool) -> bool:
        """Where some rank tells which steps are repeated, the mere count of another says nothing."""
        return self.has_numbers or not (self.is_later and job_tells)


class OwnNumber(NamedTuple):
    metric: str
    number: float
    counted: int
    time: float


class Series:
    """The step numbers that come with one metric. They are believed until they count something else."""

    def __init__(self, first: OwnNumber, progress: int) -> None:
        self.is_believed = True
        self._first = self._last = first
        self._first_progress = progress
        self._has_risen_by_one = False

    def progress_at(self, own: OwnNumber, born: float) -> int:
        last, self._last = self._last, own
        if last.time >= born and own.counted > last.counted:
            if own.number - last.number == own.counted - last.counted:
                self._has_risen_by_one = True
            elif not self._has_risen_by_one or own.number <= self._first.number:  # else it has healed
                self.is_believed = False
        return self._first_progress + round(own.number - self._first.number)


class RankProgress:
    """Turns one rank's count into progress. Pure.

    In its first life they are the same. From then on, progress moves as the number that the rank tells.
    """

    def __init__(self) -> None:
        self.is_later = False
        self._born = -math.inf
        self._first_count: int | None = None  # of this life
        self._is_own_count = False
        self._repeated = 0
        self._is_placed = True  # this life has told where it is, or never will
        self._waiting: deque[OwnNumber] = deque(maxlen=_MOST_WAITING)  # for their steps, which tell the life
        self._series: dict[str, Series] = {}

    def take_metric(self, line: Mapping[str, Any]) -> None:
        if line.get("counted") is not None:
            self._waiting.append(OwnNumber(line["name"], line["step"], line["counted"], line["time"]))
        elif line["name"] == "step" and line["step"] is not None and isinstance(line["value"], (int, float)):
            self._waiting.append(OwnNumber(line["name"], line["value"], line["step"], line["time"]))

    def take_step(self, line: StepLine) -> Reach | None:
        if "born" in line or self._first_count is None:
            self._begin_life(line)
        while self._waiting and self._waiting[0].time <= line["end"]:
            self._place(self._waiting.popleft())
        if self._is_own_count:
            return Reach(line["step"], line["end"], is_told=True, is_later=False)
        is_told = self._followed is not None
        if is_told and not self._is_placed:
            return None
        return Reach(line["step"] - self._repeated, line["end"], is_told, self.is_later, bool(self._series))

    @property
    def _followed(self) -> Series | None:
        return next((series for series in self._series.values() if series.is_believed), None)

    def _begin_life(self, line: StepLine) -> None:
        self._is_own_count = line.get("is_own_count", False)
        self.is_later = self._first_count is not None and not self._is_own_count
        self._born, self._first_count = line.get("born", -math.inf), line["step"]
        self._is_placed = not self.is_later

    def _place(self, own: OwnNumber) -> None:
        if own.time < self._born or own.counted < (self._first_count or 0):
            return
        series = self._series.setdefault(own.metric, Series(own, own.counted - self._repeated))
        progress = series.progress_at(own, self._born)
        if series is self._followed and self.is_later:
            self._repeated, self._is_placed = own.counted - progress, True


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
