"""timeline.jsonl, and the job's progress: what the launchers tell each other of what has happened."""

from __future__ import annotations

import contextlib
import math
import time
from typing import TYPE_CHECKING, Any

from bpfkit.job.journal import Journal
from bpfkit.job.launch_spec import Spec
from bpfkit.job.launcher.channel import Channel, Message
from bpfkit.job.launcher.progress import ProgressWatch, Reach
from bpfkit.job.launcher.schedule import Schedule
from bpfkit.job.writing import write_json

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Happening

_REPORT_EVERY_S = 0.25


class Story:
    def __init__(self, spec: Spec, channel: Channel) -> None:
        self.schedule = Schedule(spec.cues)
        self.ranks = ProgressWatch(spec.out, spec.host.nproc)
        self.progress = 0  # as all have heard it
        self.has_later_lives = False
        self._spec = spec
        self._channel = channel
        self._journal = Journal(spec.out / "timeline.jsonl")
        self._job_tells = False
        self._reach: Reach | None = None  # this host's latest
        self._reported: Reach | None = None
        self._reported_at = -math.inf
        self._highest = 0  # here

    def look(self, life: int, *, is_urgent: bool = False) -> None:
        """Read the ranks' logs. A step that something waits for is reported at once, and others seldom."""
        for reach in self.ranks.look():
            self._job_tells |= reach.is_told
            if not reach.counts(self._job_tells):
                continue
            awaited = (1, self._spec.steps, *self.schedule.steps)
            is_awaited = any(step and self._highest < step <= reach.step for step in awaited)
            if self._reach is self._reported or reach.step >= self._highest:
                self._reach = reach
            self._highest = max(self._highest, reach.step)
            if is_awaited:
                self._report(life)
        if is_urgent or time.monotonic() > self._reported_at + _REPORT_EVERY_S:
            self._report(life)
        self._journal.flush()

    def hear_progress(self, message: Message) -> bool:
        """Take in a host's report. Returns whether the job has got further."""
        reach = Reach(time=message.time, **message.body["reach"])
        self._job_tells |= reach.is_told
        self.has_later_lives |= reach.is_later
        if reach.step <= self.progress:
            return False
        self.progress = reach.step
        if self.has_later_lives:  # the ranks' counts then no longer tell it
            with contextlib.suppress(OSError):
                write_json(self._spec.control / "progress.json", self.progress)
        if self.schedule.origin is None:
            self.write({"kind": "origin", "host": message.host, "time": message.time})
        self.schedule.reach(reach.step, round(message.time, 6))
        return True

    @property
    def step(self) -> int:
        return max(self.progress, self._highest)

    def tell(self, happening: Happening) -> None:
        """Write down what has happened here, and pass it on."""
        happening = {"step": self.step, **happening}
        self.write(happening)
        line: dict[str, Any] = {key: value for key, value in happening.items() if key != "time"}
        # Each host works `due` out for itself, so that all lines of one turn have the very same.
        turn = self.schedule.turn_of(line["cue"], line.pop("due")) if "due" in line else None
        self._channel.send("happening", happening["time"], line=line, turn=turn)

    def hear_happening(self, message: Message) -> None:
        if message.host != self._spec.host.name:
            happening: Happening = message.body["line"]
            happening["time"] = message.time
            if message.body["turn"] is not None:
                happening["due"] = self.schedule.due(happening["cue"], message.body["turn"])
            self.write(happening)

    def write(self, happening: Happening) -> None:
        line = {**happening, "time": round(happening["time"], 6)}
        if "cue" in happening:
            line["what"] = self._spec.cues[happening["cue"]]["what"]
        self._journal.add(line)

    def finish(self) -> None:
        self._journal.finish()

    def _report(self, life: int) -> None:
        if self._reach and self._reach is not self._reported:
            reach = self._reach._asdict()
            self._channel.send("progress", reach.pop("time"), reach=reach, life=life)
            self._reported, self._reported_at = self._reach, time.monotonic()
