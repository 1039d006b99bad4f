"""A job's own metrics: in its result, as columns, and as curves."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bpfkit.common.files import read_json_lines
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.metrics import StepTimes, read_metric_lines
from bpfkit.protocol.jobs import JobState, Until
from bpfkit.protocol.metrics import Learning, RecordedMetric

COLUMN_PREFIX = "metric:"
TARGET_COLUMNS = ("time_to_target_s", "steps_to_target", "target")


class MetricPoint(NamedTuple):
    step: int
    time_s: float  # since the first step began
    value: float


def describe_target(until: Until) -> str:
    return f"{until['metric']} {until['relation']} {until['bound']:g}"


def describe_outcome(until: Until | None, learning: Learning) -> str | None:
    if until is None or not learning.get("target"):
        return None
    if learning["target"] == "reached":
        taken = f"{learning['time_to_target_s']:,.1f} s, at step {learning['steps_to_target']}"
        return f"{describe_target(until)} was reached after {taken}"
    last = float(learning["metrics"][until["metric"]]["last"])
    return f"{describe_target(until)} was not reached: it ended at {last:.5g}"


def host_at_target(states: Mapping[str, JobState]) -> str | None:
    """Name the host that has reached the target. Of the ranks that give its metric, the lowest counts."""
    sightings = {name: seen for name, state in states.items() if (seen := state["sighting"])}
    lowest = min(sightings, key=lambda name: sightings[name]["rank"], default=None)
    return lowest if lowest and sightings[lowest]["time"] is not None else None


def learning_of(evidence: RunEvidence) -> Learning:
    metrics: dict[str, RecordedMetric] = {}
    for host, result in evidence.results.items():
        for name, summary in result["metrics"].items():
            if name not in metrics or summary["rank"] < metrics[name]["rank"]:
                metrics[name] = {**summary, "host": host}
    learning: Learning = {
        "metrics": metrics,
        "target": None,
        "time_to_target_s": None,
        "steps_to_target": None,
        "missing_metrics": evidence.missing_metrics,
    }
    until, at_target = evidence.job["until"], host_at_target(evidence.results)
    if at_target and (reached := evidence.results[at_target]["reached"]):
        learning["target"] = "reached"
        learning["time_to_target_s"] = reached["time_s"]
        learning["steps_to_target"] = reached["step"]
    elif until and until["metric"] in metrics:
        learning["target"] = (
            "diverged" if isinstance(metrics[until["metric"]]["last"], str) else "not reached"
        )
    return learning


def columns_of(learning: Learning) -> dict[str, object]:
    """Give a result's cells in a table. Each metric has a column, with its last value."""
    return {
        **{column: learning.get(column) for column in TARGET_COLUMNS},
        **{COLUMN_PREFIX + name: metric["last"] for name, metric in learning.get("metrics", {}).items()},
    }


def read_curve(folder: Path, name: str, metric: RecordedMetric) -> list[MetricPoint]:
    """Read one metric from a run's collected files. It is empty until those have been collected."""
    stem = f"{folder}/hosts/{metric['host']}/rank{metric['rank']}"
    steps = StepTimes(read_json_lines(f"{stem}.steps.jsonl"))
    return [
        MetricPoint(
            step=steps.step_at(line.time) if line.step is None else line.step,
            time_s=round(max(line.time - metric["origin"], 0), 6),
            value=float(line.value),
        )
        for line in read_metric_lines(f"{stem}.metrics.jsonl")
        if line.name == name
    ]
