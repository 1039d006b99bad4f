"""The metrics that a job's ranks have given. The controller reads collected files with this too."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.host.jobs.folders import RunFolder

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import JobState
    from bpfkit.protocol.metrics import MetricSummary, TargetReached
    from bpfkit.protocol.results import StepLine


class MetricLine(NamedTuple):
    name: str
    value: float | str
    step: int | None  # None if it was found in the rank's output
    time: float


def read_metric_lines(path: str) -> Iterator[MetricLine]:
    with suppress(FileNotFoundError), open(path, "rb") as lines:
        for line in lines:
            with suppress(ValueError):  # a full disk has cut it short
                yield MetricLine(**json.loads(line))


class StepTimes:
    """Tells which of a rank's steps had ended at a time."""

    def __init__(self, steps: Sequence[StepLine]) -> None:
        self._steps = steps
        self._ends = [line["end"] for line in steps]

    def step_at(self, time: float) -> int:
        ended = bisect_right(self._ends, time)
        return self._steps[ended - 1]["step"] if ended else 0


def summarise_metrics(
    folder: RunFolder, steps: Mapping[int, Sequence[StepLine]], started: float
) -> dict[str, MetricSummary]:
    """Sum each metric up, as the lowest rank here that gave it has it."""
    summaries: dict[str, MetricSummary] = {}
    for rank, path in folder.numbered("rank", ".metrics.jsonl").items():
        first = next(iter(steps.get(rank, ())), None)
        origin = first["end"] - first["ms"] / 1000 if first else started
        for name, value, _, _ in read_metric_lines(path):
            summary = summaries.setdefault(name, {"rank": rank, "last": value, "count": 0, "origin": origin})
            if summary["rank"] == rank:
                summary["last"] = value
                summary["count"] += 1
    return summaries


def target_reached(
    state: JobState, summary: MetricSummary | None, steps: Mapping[int, Sequence[StepLine]]
) -> TargetReached | None:
    sighting = state["sighting"]
    if not summary or not sighting or sighting["time"] is None:
        return None
    step = sighting["step"]
    return {
        "step": StepTimes(steps.get(sighting["rank"], ())).step_at(sighting["time"])
        if step is None
        else step,
        "time_s": round(max(sighting["time"] - summary["origin"], 0), 3),
    }
