"""Where one rank's time went, from the end of its first step to the end of its last. Pure.

Each moment goes to exactly one part, so the parts add up to the whole.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TYPE_CHECKING

from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.numbering import Mark, discarded_steps, lives_of, numbers_of
from bpfkit.host.timeline.pace import Pace
from bpfkit.host.timeline.story import Story, Stretch

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import RestartPolicy, StepAccount, TimeAccount

_FEWEST_FOR_A_PACE = 3
_CLOCKS_AGREE_WITHIN_S = 0.05


class Accountant:
    def __init__(self, steps: Steps, marks: Sequence[Mark], story: Story, policy: RestartPolicy) -> None:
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
        found = numbers_of(self._lives, marks, bytes(self._touched_by([*story.faults, *story.recoveries])))
        self._why_unnumbered = found if isinstance(found, str) else None
        self._numbers = range(len(steps)) if isinstance(found, str) else found
        self._discarded = discarded_steps(self._numbers)
        self._pace = self._undisturbed_pace()

    def account(self) -> StepAccount:
        noticed, warmup = self._noticed(self._lives[-1], math.inf), self._plain_warmup()
        return {
            "began_s": self._began - self.origin,
            "ended_s": self._ends[-1] - self.origin,
            "down_since_s": None if noticed is None else max(noticed, self._ends[-1]) - self.origin,
            "is_numbered": not self._why_unnumbered,
            "doubt": self._why_unnumbered if len(self._lives) > 1 else None,
            "repeated_steps": sum(self._discarded),
            "warmup_s": self._ends[warmup - 1] - self._began if warmup else 0,
            "kept_steps": self._discarded[warmup:].count(0),
            "time": self._time(self._pace) if self._pace else None,
        }

    def stall_s(self, stretch: Stretch) -> float | None:
        """Find the most that a step took beyond the usual, if this rank lived through the stretch."""
        pace = self._pace
        if not pace or not self._has_lived_through(stretch):
            return None
        return max(
            0, *(self._took_s(row) - pace.usual_s(self._numbers[row]) for row in self._rows_in(stretch))
        )

    def own_restarts(self) -> Iterator[Stretch]:
        """List the restarts that no launcher made, each with the stretch in which its cause lies."""
        restarts = self._story.lines("restarted", self._story.host)
        for earlier, life in zip(self._lives, self._lives[1:]):
            between = Stretch(self._ends[earlier.start], self._ends[life.start])
            if not any(between.overlaps(line["time"], line["time"]) for line in restarts):
                yield self.stuck_until(self._born(life))

    def stuck_until(self, time: float) -> Stretch:
        """Give the stretch in which a cause must lie of this rank's failing then. It may take a step more."""
        return Stretch(self._ends[max(bisect_right(self._ends, time) - 2, 0)] - _CLOCKS_AGREE_WITHIN_S, time)

    @property
    def _began(self) -> float:
        """A host that was killed before it could finish the job's first step has lost time since then."""
        has_failed = any(self.origin <= time < self._born(self._lives[0]) for time in self._failures())
        return self.origin if has_failed else self._ends[0]

    def _plain_warmup(self) -> int:
        """Count the first steps that no time covers: the warm-up, as far as no event has touched it."""
        if self._began != self._ends[0]:
            return 0
        is_timed = map(any, zip(self._is_measured, self._is_disturbed, self._discarded))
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

    def _undisturbed_pace(self) -> Pace | None:
        rows = array(
            "q", (n for n in range(1, len(self._ends)) if self._is_measured[n] > self._is_disturbed[n])
        )
        if len(rows) < _FEWEST_FOR_A_PACE or any(cue["source"] == "trace" for cue in self._story.cues):
            return None
        return Pace.of(array("q", map(self._numbers.__getitem__, rows)), array("d", map(self._took_s, rows)))

    def _failures(self) -> list[float]:
        """List the times of the failures for which this host's processes start again."""
        host = None if self._policy == "job" else self._story.host
        return [line["time"] for line in self._story.lines("failed", host)]

    def _noticed(self, life: range, before: float) -> float | None:
        """Find when the failure that ended a life was noticed, if a launcher did that."""
        return next((time for time in self._failures() if self._born(life) < time < before), None)

    def _time(self, pace: Pace) -> TimeAccount:
        time: TimeAccount = {
            "pace_s": pace.mean_s,
            "useful_s": 0,
            "unsure_s": 0,
            "lost_s": {"detecting": 0, "restarting": 0, "repeating": 0, "slowed": 0},
        }
        for row, work_s in chain(self._restarts(pace, time), self._stretches(pace, time)):
            in_vain_s = work_s if self._discarded[row] else 0
            if row and not self._discarded[row - 1]:  # what it holds beyond a plain step saved those before
                in_vain_s = min(in_vain_s, pace.plain_s)
            time["lost_s"]["repeating"] += in_vain_s
            time["useful_s"] += work_s - in_vain_s
        return time

    def _restarts(self, pace: Pace, time: TimeAccount) -> Iterator[tuple[int, float]]:
        """Book the time between two lives, and yield what the later one's first step was worth."""
        for index, life in enumerate(self._lives):
            stopped, resumed = self._ends[life.start - 1] if index else self._began, self._ends[life.start]
            noticed = self._noticed(self._lives[index - 1], self._born(life)) if index else stopped
            # A job that restarts itself has noticed by the time that it starts the new process.
            noticed = min(max(noticed or self._born(life), stopped), resumed)
            work_s = min(pace.plain_s, resumed - noticed)
            time["lost_s"]["detecting"] += noticed - stopped
            time["lost_s"]["restarting"] += resumed - noticed - work_s
            yield life.start, work_s

    def _stretches(self, pace: Pace, time: TimeAccount) -> Iterator[tuple[int, float]]:
        """Book what disturbed steps took beyond the usual, and yield what each step was worth.

        They are taken together, so that their own unsteadiness does not pass for lost time.
        """
        deaths = [act.stretch for act in self._story.acts if act.cue.get("kills")]
        deaths += (Stretch(line["time"], line["time"]) for line in self._story.lines("failed"))
        meets_a_death = self._touched_by(filter(self._has_lived_through, deaths))
        for life in self._lives:
            for (is_disturbed, is_waiting), alike in groupby(
                life[1:], lambda row: (self._is_disturbed[row], meets_a_death[row])
            ):
                rows = array("q", alike)
                if not is_disturbed:
                    yield from zip(rows, map(self._took_s, rows))
                    continue
                usual = array("d", (pace.usual_s(self._numbers[row]) for row in rows))
                took_s, usual_s = self._ends[rows[-1]] - self._ends[rows[0] - 1], sum(usual)
                beyond_s = max(took_s - usual_s, 0)
                time["lost_s"]["detecting" if is_waiting else "slowed"] += beyond_s
                unsure_s = min(pace.deviation_s * math.sqrt(len(rows)), took_s)
                time["unsure_s"] = math.hypot(time["unsure_s"], unsure_s)
                yield from ((row, one_s * (took_s - beyond_s) / usual_s) for row, one_s in zip(rows, usual))
