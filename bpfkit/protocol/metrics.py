"""A job's own metrics, and its way to a target."""

from typing import Literal, TypedDict


class MetricSummary(TypedDict):
    rank: int  # the lowest that gave it
    last: float | str  # "nan", "inf" or "-inf" where it is no number
    count: int
    origin: float  # on the host's clock: when that rank's first step began, or with no step, the job


class TargetReached(TypedDict):
    step: int
    time_s: float


class RecordedMetric(MetricSummary):
    host: str


class Learning(TypedDict, total=False):
    """What the job's own metrics add to a result."""

    metrics: dict[str, RecordedMetric]
    target: Literal["reached", "not reached", "diverged"] | None
    time_to_target_s: float | None
    steps_to_target: int | None
    missing_metrics: list[str]  # those that the job's settings name, and that it never gave
