"""A line of a rank's steps.jsonl."""

from __future__ import annotations

from typing import Literal, NamedTuple

from bpfkit.job.rank.clock import LapTime


class RecordedStep(NamedTuple):
    """All of a line but its times, which a GPU gives later."""

    step: int
    end: float
    phase: str
    samples: int | None
    basis: Literal["declared", "confirmed"] | None  # None if the samples are only those of --batch-size
    tokens: int | None
    traced: bool
    passes: int
    fed: int
    updates: int
    collectives: int | None
    sent_bytes: int | None
    sent_packets: int | None
    sent_in_pause_bytes: int | None  # between two loops of `steps()`, just before this step
    born: float | None = None  # these two are only in a process's first line
    is_own_count: bool | None = None

    def line(self, lap: LapTime) -> dict[str, object]:
        times = {key: round(ms, 4) for key, ms in lap._asdict().items() if ms is not None}
        fields = {**self._asdict(), "traced": self.traced or None}
        known = {key: value for key, value in fields.items() if value is not None}
        return {"step": self.step, **times, "samples": None, **known}
