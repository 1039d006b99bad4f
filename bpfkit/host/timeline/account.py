"""Where one rank's time went, from the end of its first step to the end of its last. Pure.

Each moment goes to exactly one part, so the parts add up to the whole.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING

from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.numbering import Mark, discarded_steps, lives_of
from bpfkit.host.timeline.story import Story, Stretch

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import LostTime, RestartPolicy, StepAccount, TimeAccount

_FEWEST_FOR_A_PACE = 3


class Accountant:
    def __init__(self, steps: Steps, story: Story, policy: RestartPolicy) -> None:
        self._steps = steps
        self._story = story
        self._policy = policy
        self._ends: Sequence[float] = steps["end"]
        self._lives = lives_of(steps)
        self.origin = story.origin or self._ends[0]
        self._is_measured = steps.flags("phase", "measured")
        self._is_disturbed = self._touched_by(story.disturbances)
        for life in self._lives[1:]:  # it has to warm up again
            for row in life:
                self._is_disturbed[row] = True
                if self._is_measured[row]:
                    break
        self._pace_s = self._undisturbed_pace_s()

    def account(self, marks: Sequence[Mark]) -> StepAccount:
        found = discarded_steps(self._lives, marks, bytes(self._is_disturbed))
        is_numbered = not isinstance(found, str)
        if not is_numbered and len(self._lives) == 1:
            found = bytes(len(self._ends))
        discarded = None if isinstance(found, str) else found
        noticed = self._noticed(self._lives[-1], math.inf)
        warmup = self._plain_warmup(discarded or b"")
        return {
            "began_s": self._began - self.origin,
            "ended_s": self._ends[-1] - self.origin,
            "down_since_s": None if noticed is None else max(noticed, self._ends[-1]) - self.origin,
            "is_numbered": is_numbered,
            "doubt": found if isinstance(found, str) else None,
            "repeated_steps": sum(discarded or b""),
            "warmup_s": self._ends[warmup - 1] - self._began if warmup else 0,
            "kept_steps": (discarded or b"")[warmup:].count(0),
            "time": self._time(discarded, self._pace_s) if discarded and self._pace_s else None,
        }

    def stall_s(self, stretch: Stretch) -> float | None:
        """Find the most that a step took beyond the usual, if this rank lived through the stretch."""
        if not self._pace_s or not self._has_lived_through(stretch):
            return None
        return max(max(map(self._took_s, self._rows_in(stretch))) - self._pace_s, 0)

    def own_restarts(self) -> Iterator[Stretch]:
        """List the restarts that no launcher made, each with the stretch in which its cause lies."""
        restarts = self._story.lines("restarted", self._story.host)
        for earlier, life in zip(self._lives, self._lives[1:]):
            between = Stretch(self._ends[earlier.start], self._ends[life.start])
            if not any(between.overlaps(line["time"], line["time"]) for line in restarts):
                yield self.stuck_until(self._born(life))

    def stuck_until(self, time: float) -> Stretch:
        """Give the stretch in which a cause must lie of this rank's failing then. It may take a step more."""
        return Stretch(self._ends[max(bisect_right(self._ends, time) - 2, 0)] - 1, time)

    @property
    def _began(self) -> float:
        """A host that was killed before it could finish the job's first step has lost time since then."""
        has_failed = any(self.origin <= time < self._born(self._lives[0]) for time in self._failures())
        return self.origin if has_failed else self._ends[0]

    def _plain_warmup(self, discarded: bytes) -> int:
        """Count the first steps that no time covers: the warm-up, as far as no event has touched it."""
        if self._began != self._ends[0]:
            return 0
        is_timed = map(any, zip(self._is_measured, self._is_disturbed, discarded))
        return max(next((row for row, flag in enumerate(is_timed) if flag), len(self._ends)), 1)

    def _born(self, life: range) -> float:
        return float(self._steps["born"][life.start])

    def _took_s(self, row: int) -> float:
        return self._ends[row] - self._ends[row - 1]

    def _rows_in(self, stretch: Stretch) -> range:
        """Also give the step after it, which is the one that waits if this one had done its exchange."""
        last = bisect_left(self._ends, stretch.stop) + 1
        return range(bisect_left(self._ends, stretch.start), min(last + 1, len(self._ends)))

    def _has_lived_through(self, stretch: Stretch) -> bool:
        rows = self._rows_in(stretch)
        return bool(rows) and rows.start > 0 and not any(self._steps["born"][rows.start : rows.stop])

    def _touched_by(self, stretches: Iterable[Stretch]) -> bytearray:
        flags = bytearray(len(self._ends))
        for rows in map(self._rows_in, stretches):
            flags[rows.start : rows.stop] = b"\1" * len(rows)
        return flags

    def _undisturbed_pace_s(self) -> float | None:
        if any(cue["source"] == "trace" for cue in self._story.cues):
            return None
        rows = [row for row in range(1, len(self._ends)) if self._is_measured[row] > self._is_disturbed[row]]
        return fmean(map(self._took_s, rows)) if len(rows) >= _FEWEST_FOR_A_PACE else None

    def _failures(self) -> list[float]:
        """List the times of the failures for which this host's processes start again."""
        host = None if self._policy == "job" else self._story.host
        return [line["time"] for line in self._story.lines("failed", host)]

    def _noticed(self, life: range, before: float) -> float | None:
        """Find when the failure that ended a life was noticed, if a launcher did that."""
        return next((time for time in self._failures() if self._born(life) < time < before), None)

    def _time(self, discarded: bytes, pace_s: float) -> TimeAccount:
        lost: LostTime = {"detecting": 0, "restarting": 0, "repeating": 0, "slowed": 0}
        useful_s = 0.0
        for rows, work_s in [*self._restarts(pace_s, lost), *self._stretches(pace_s, lost)]:
            in_vain_s = work_s * sum(discarded[rows.start : rows.stop]) / len(rows)
            lost["repeating"] += in_vain_s
            useful_s += work_s - in_vain_s
        return {"pace_s": pace_s, "useful_s": useful_s, "lost_s": lost}

    def _restarts(self, pace_s: float, lost: LostTime) -> Iterator[tuple[range, float]]:
        """Book the time between two lives, and yield what the later one's first step was worth."""
        for index, life in enumerate(self._lives):
            stopped, resumed = self._ends[life.start - 1] if index else self._began, self._ends[life.start]
            noticed = self._noticed(self._lives[index - 1], self._born(life)) if index else stopped
            # A job that restarts itself has noticed by the time that it starts the new process.
            noticed = min(max(noticed or self._born(life), stopped), resumed)
            work_s = min(pace_s, resumed - noticed)
            lost["detecting"] += noticed - stopped
            lost["restarting"] += resumed - noticed - work_s
            yield life[:1], work_s

    def _stretches(self, pace_s: float, lost: LostTime) -> Iterator[tuple[range, float]]:
        """Book what disturbed steps took beyond the usual, and yield what all steps were worth.

        Steps are taken together, because they may differ, as when a job exchanges only now and then.
        """
        deaths = [act.stretch for act in self._story.acts if act.cue.get("kills")]
        deaths += (Stretch(line["time"], line["time"]) for line in self._story.lines("failed"))
        meets_a_death = self._touched_by(filter(self._has_lived_through, deaths))
        for life in self._lives:
            for (is_disturbed, is_waiting), alike in groupby(
                life[1:], lambda row: (self._is_disturbed[row], meets_a_death[row])
            ):
                listed = array("q", alike)
                rows = range(listed[0], listed[-1] + 1)
                took_s = self._ends[rows[-1]] - self._ends[rows[0] - 1]
                work_s = min(took_s, len(rows) * pace_s) if is_disturbed else took_s
                if is_waiting:
                    lost["detecting"] += took_s - work_s
                else:
                    lost["slowed"] += took_s - work_s
                yield rows, work_s
