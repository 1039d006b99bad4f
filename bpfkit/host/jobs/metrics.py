"""The metrics that a job's ranks have given. The controller reads collected files with this too."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.files import list_folder, read_json, read_json_lines
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.step_table import Steps

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import JobState, ProfilerSpec, Sighting
    from bpfkit.protocol.metrics import Gap, MetricSummary, OutputAccount, RecordedMetric, TargetReached
    from bpfkit.protocol.results import HostResult

COLUMN_PREFIX = "metric:"
UNREAD = (
    "the search of the job's output had not caught up when the job ended; "
    "print less, take any leading .* out of the pattern, or call bpfkit.log"
)
_UNWRITTEN = "the disk was full, and its last values could not be written; free some space on the host"


class MetricLine(NamedTuple):
    name: str
    value: float | str | None
    step: int | None  # None if it was found only in the log
    time: float
    text: str = ""  # what was no number
    counted: int | None = None  # bpfkit's count, where `step` is the job's own number


def read_metric_lines(path: str) -> Iterator[MetricLine]:
    return (MetricLine(**line) for line in read_json_lines(path))


class Landmarks(NamedTuple):
    """The moments in a rank's steps that its metrics are dated by."""

    first_step: int | None = None
    began: float | None = None
    profiled_from: float | None = None

    @classmethod
    def of(cls, steps: Steps) -> Landmarks:
        profiled = steps.in_phase("profiled")
        return cls(steps["step"][0], steps.began, profiled.began if profiled else None) if steps else cls()


def output_account(folder: RunFolder) -> OutputAccount | None:
    account: OutputAccount | None = read_json(f"{folder.control}/output.json")
    return account


def summarise_metrics(
    folder: RunFolder, landmarks: Mapping[int, Landmarks], started: float
) -> dict[str, MetricSummary]:
    """Sum each metric up, as the lowest rank here that gave it has it."""
    summaries: dict[str, MetricSummary] = {}
    for rank, path in folder.numbered("rank", ".metrics.jsonl").items():
        origin = landmarks.get(rank, Landmarks()).began or started
        for line in read_metric_lines(path):
            summary = summaries.setdefault(
                line.name, {"rank": rank, "last": "nan", "count": 0, "origin": origin}
            )
            if summary["rank"] == rank:
                _add_line(summary, line)
    document = folder.launch_document()
    for name, summary in summaries.items():
        is_printed = bool(document and name in document.get("metrics", {}))
        if gap := _lost_values(folder, name, summary, is_printed):
            summary["gap"] = gap
        if document and (profiler := document.get("profiler")):
            profiled_from = landmarks.get(summary["rank"], Landmarks()).profiled_from
            since = started if _runs_throughout(profiler) else profiled_from
            if since is not None:
                summary["profiled_from"] = since
    return summaries


def _runs_throughout(profiler: ProfilerSpec) -> bool:
    return not profiler.get("hook") and "{first_step}" not in json.dumps(profiler)


def _add_line(summary: MetricSummary, line: MetricLine) -> None:
    if line.step is None:
        summary["is_undated"] = True
    if line.value is not None:
        summary["last"] = line.value
        summary["count"] += 1
    elif "gap" not in summary:
        why = (
            f"a value could not be read as one number, in {line.text!r}; "
            "give bpfkit.log a number, or --metric a pattern whose group takes the whole number and no more"
        )
        summary["gap"] = {"why": why, "since": line.time}


def _lost_values(folder: RunFolder, name: str, summary: MetricSummary, is_printed: bool) -> Gap | None:
    """Find the earliest values of a metric that are not known."""
    account = output_account(folder)
    if account and (strays := account["strays"].get(name)):
        why = (
            f"{strays} of its matches were not printed through sys.stdout or sys.stderr of a rank that takes "
            "steps, and the others were; narrow the pattern, or call bpfkit.log"
        )
        return {"why": why, "since": 0}
    if "gap" in summary:
        return summary["gap"]
    markers = (file for file in list_folder(folder.out) if file.endswith(".unwritten"))
    if any(file.startswith(f"rank{summary['rank']}.metrics.") for file in markers):
        return {"why": _UNWRITTEN, "since": None}
    if is_printed and account and not account["is_copy_whole"]:
        return {"why": _UNWRITTEN, "since": None}
    return {"why": UNREAD, "since": None} if is_printed and not account and folder.ending() else None


def target_reached(
    sighting: Sighting | None,
    summary: MetricSummary | None,
    landmarks: Mapping[int, Landmarks],
    *,
    has_resumed: bool,
) -> TargetReached | None:
    if not summary or not sighting or sighting["time"] is None:
        return None
    time = sighting["time"]
    reached: TargetReached = {
        "step": sighting["step"] or 0,
        "time_s": round(max(time - summary["origin"], 0), 3),
    }
    gap_since = summary["gap"]["since"] if "gap" in summary else None
    if gap_since is not None and gap_since <= time:
        reached["doubt"] = "gap"
    elif sighting["step"] is None:
        reached["doubt"] = "undated"
    elif has_resumed or landmarks.get(sighting["rank"], Landmarks()).first_step != 1:
        reached["doubt"] = "no origin"
    elif summary.get("profiled_from", math.inf) < time:
        reached["doubt"] = "profiled"
    return reached


def counted_metrics(results: Mapping[str, HostResult]) -> dict[str, RecordedMetric]:
    """Of the ranks that give a metric, on whichever host, the lowest counts."""
    metrics: dict[str, RecordedMetric] = {}
    for host, result in results.items():
        for name, summary in result["metrics"].items():
            if name not in metrics or summary["rank"] < metrics[name]["rank"]:
                metrics[name] = {**summary, "host": host}
    return metrics


def host_at_target(states: Mapping[str, JobState]) -> str | None:
    """Name the host whose rank has reached the target, if that is the rank that counts."""
    sightings = {name: seen for name, state in states.items() if (seen := state["sighting"])}
    lowest = min(sightings, key=lambda name: sightings[name]["rank"], default=None)
    return lowest if lowest and sightings[lowest]["time"] is not None else None


def reached_target(results: Mapping[str, HostResult]) -> TargetReached | None:
    host = host_at_target(results)
    return results[host]["reached"] if host else None
