"""A job's own metrics: in its result, as columns, and as curves."""

from bisect import bisect_right
from pathlib import Path
from typing import Literal, NamedTuple

from bpfkit.common.files import read_json_lines
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.metrics import COLUMN_PREFIX as COLUMN_PREFIX
from bpfkit.host.jobs.metrics import counted_metrics, reached_target, read_metric_lines
from bpfkit.host.jobs.metrics import host_at_target as host_at_target
from bpfkit.host.jobs.step_table import Steps
from bpfkit.protocol.jobs import Until
from bpfkit.protocol.metrics import Learning, RecordedMetric
from bpfkit.protocol.record import RunResult

TARGET_COLUMNS = ("time_to_target_s", "steps_to_target", "target")


class MetricPoint(NamedTuple):
    step: int
    time_s: float  # since the first step began
    value: float


def describe_target(until: Until) -> str:
    return f"{until['metric']} {until['relation']} {until['bound']:.12g}"


def describe_outcome(until: Until | None, learning: Learning) -> str | None:
    if until is None or not learning.get("target"):
        return None
    time_s, step = learning["time_to_target_s"], learning["steps_to_target"]
    if learning["target"] == "reached":
        taken = [] if time_s is None else [f" after {time_s:,.1f} s"]
        taken += [] if step is None else [f" at step {step}"]
        return f"{describe_target(until)} was reached{','.join(taken)}"
    last = float(learning["metrics"][until["metric"]]["last"])
    return f"{describe_target(until)} was not reached: it ended at {last:.5g}"


def learning_of(evidence: RunEvidence) -> Learning:
    metrics = counted_metrics(evidence.results)
    learning: Learning = {
        "metrics": {name: metric for name, metric in metrics.items() if "gap" not in metric},
        "target": None,
        "time_to_target_s": None,
        "steps_to_target": None,
        "missing_metrics": evidence.missing_metrics,
    }
    until, reached = evidence.job["until"], reached_target(evidence.results)
    if reached:
        learning["target"] = "reached"
        learning["time_to_target_s"] = reached["time_s"]
        learning["steps_to_target"] = reached["step"]
    elif until and until["metric"] in metrics:
        learning["target"] = outcome_short_of_target(metrics[until["metric"]])
    return learning


def outcome_short_of_target(metric: RecordedMetric) -> Literal["not reached", "diverged"]:
    return "diverged" if isinstance(metric["last"], str) else "not reached"


def columns_of(learning: RunResult) -> dict[str, object]:
    """Give a result's cells in a table. Each metric has a column, with its last value."""
    return {
        **{key: None for key in learning.get("withheld", {}) if key.startswith(COLUMN_PREFIX)},
        **{column: learning.get(column) for column in TARGET_COLUMNS},
        **{COLUMN_PREFIX + name: metric["last"] for name, metric in learning.get("metrics", {}).items()},
    }


def read_curve(folder: Path, name: str, metric: RecordedMetric) -> list[MetricPoint]:
    """Read one metric from a run's collected files. It is empty until those have been collected."""
    if metric.get("is_undated"):
        return []
    stem = f"{folder}/hosts/{metric['host']}/rank{metric['rank']}"
    steps = Steps.of(read_json_lines(f"{stem}.steps.jsonl"))

    def last_step_before(time: float) -> int:
        """Date a value of an older run, whose printed values have no step."""
        ended = bisect_right(steps["end"], time)
        return steps["step"][ended - 1] if ended else 0

    return [
        MetricPoint(
            step=last_step_before(line.time) if line.step is None else line.step,
            time_s=round(max(line.time - metric["origin"], 0), 6),
            value=float(line.value),
        )
        for line in read_metric_lines(f"{stem}.metrics.jsonl")
        if line.name == name and line.value is not None
    ]
