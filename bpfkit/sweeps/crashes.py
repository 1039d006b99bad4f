"""Which runs need not be tried, because the same crash has shown that they cannot work. Pure.

A *scope* is some levels, and stands for the points that have them. Its runs are skipped if none of them
has ever finished, and one crash has hit all its corners. docs/methods.md gives the reasons.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.excerpt import cause_in
from bpfkit.config.axes import Level, Point, QuantityAxis, axis_of
from bpfkit.records.run import Run
from bpfkit.sweeps import grid
from bpfkit.sweeps.grid import Trial

# These depend on timing or on other programs, so another run may be spared.
_BY_CHANCE = re.compile(
    r"(?i)time[d ]*out|connection|broken pipe|address already in use|unreachable|no space left|\bECC\b"
    r"|Dist(Network|Store|Backend)Error|NCCL error"
)
_FROM_OUTSIDE = (129, 130, 137, 143)  # the exit codes of SIGHUP, SIGINT, SIGKILL and SIGTERM
_OF_ONE_RUN = re.compile(r"\[rank\d+\]:? ?|0x[0-9a-f]+|\d{8}-\d{6}-[0-9a-f]+|(?i:rank|pid)[ =:]*\d+")
_OUT_OF_MEMORY = re.compile(r"(?i)out of memory|MemoryError")


class Crash(NamedTuple):
    exit_code: int
    cause: str
    steps: int  # a seed that leads to a crash does so at a step of its own


class Try(NamedTuple):
    trial: Trial
    crash: Crash | None  # None if it ended in any other way
    is_settled: bool  # its trial has no retry left


class Verdict(NamedTuple):
    scope: Point
    crash: Crash


def crash_of(run: Run) -> Crash | None:
    """Tell how a run crashed. None if it did not, or if the cause may have been chance."""
    failure = run.result.get("failure")
    if not failure or run.result["state"] != "failed":
        return None
    cause = cause_in(failure["tail"])
    if failure["out_of_memory"] or _OUT_OF_MEMORY.search(cause):
        return Crash(failure["exit_code"], "out of memory", run.result["steps"])
    if failure["exit_code"] in _FROM_OUTSIDE or _BY_CHANCE.search(cause):
        return None
    return Crash(failure["exit_code"], _OF_ONE_RUN.sub("", cause).strip(), run.result["steps"])


class Crashes:
    """What the tries of some points, which share their code, say of the runs that are left."""

    def __init__(self, points: Sequence[Point], tries: Sequence[Try], *, is_seeded: bool) -> None:
        self._points, self._tries, self._is_seeded = points, tries, is_seeded
        self._suspects: dict[str, _Suspect | None] = {}

    def verdict(self, trial: Trial) -> Verdict | None:
        """Find the widest scope of a trial that cannot work."""
        return next((one.verdict for one in self._suspects_of(trial) if one.is_proven), None)

    def can_wait(self, trial: Trial) -> bool:
        """Whether other runs may yet show that this one cannot work."""
        return any(not one.would_learn_from(trial) for one in self._suspects_of(trial))

    def _suspects_of(self, trial: Trial) -> Iterator["_Suspect"]:
        point = trial.point
        seen_by_the_job = {axis: level for axis, level in point.items() if not _is_a_condition(axis)}
        for scope in ({}, *({axis: point[axis]} for axis in point), seen_by_the_job, point):
            if (key := grid.key_of(scope)) not in self._suspects:
                self._suspects[key] = self._suspect(scope)
            if suspect := self._suspects[key]:
                yield suspect

    def _suspect(self, scope: Point) -> "_Suspect | None":
        tries = [one for one in self._tries if scope.items() <= one.trial.point.items()]
        crash = tries[0].crash if tries else None
        if not crash or any(one.crash != crash for one in tries) or not any(one.is_settled for one in tries):
            return None
        points = [point for point in self._points if scope.items() <= point.items()]
        corners = set(map(grid.key_of, _corners(points)))
        trials = {one.trial.key: one.trial for one in tries}.values()
        repeats = {trial.repeat for trial in trials}
        return _Suspect(
            Verdict(scope, crash),
            corners - {grid.key_of(trial.point) for trial in trials},
            {trial.key for trial in trials} if len(trials) < 2 else set(),
            repeats if self._is_seeded and len(repeats) < 2 else set(),
        )


class _Suspect(NamedTuple):
    verdict: Verdict
    untried_corners: set[str]
    only_trial: set[str]  # empty once two have crashed
    only_seed: set[int]  # the same

    @property
    def is_proven(self) -> bool:
        return not (self.untried_corners or self.only_trial or self.only_seed)

    def would_learn_from(self, trial: Trial) -> bool:
        if self.untried_corners:
            return grid.key_of(trial.point) in self.untried_corners
        return trial.key not in self.only_trial and trial.repeat not in self.only_seed


def _corners(points: Sequence[Point]) -> list[Point]:
    """Leave out the points that lie between others in a condition. Any level of another axis may work."""
    ends: dict[str, tuple[Level, Level]] = {}
    for axis in points[0] if points else ():
        levels = grid.in_order(point[axis] for point in points)
        if _is_a_condition(axis):
            ends[axis] = levels[0], levels[-1]
    return [point for point in points if all(point[axis] in pair for axis, pair in ends.items())]


def _is_a_condition(axis: str) -> bool:
    """A rate or a clock changes only how fast the job runs."""
    return isinstance(axis_of(axis), QuantityAxis)
