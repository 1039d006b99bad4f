"""A job's own metrics, and its way to a target."""

from typing import Literal, NotRequired, TypedDict


class MetricSummary(TypedDict):
    rank: int  # the lowest that gave it
    last: float | str  # "nan", "inf" or "-inf" where it is no number
    count: int
    origin: float  # on the host's clock: when that rank's first step began, or with no step, the job
    profiled_from: NotRequired[float]  # when a profiler began to slow the rank
    is_undated: NotRequired[bool]  # its values were found only in the log, so they have no steps or times
    gap: NotRequired["Gap"]  # the first


class Gap(TypedDict):
    """Values of a metric that are not known."""

    why: str
    since: float | None  # on the host's clock; None if they follow all that are known


class OutputAccount(TypedDict):
    """output.json, which the launcher writes once it has searched all of a job's output."""

    is_copy_whole: bool
    strays: dict[str, int]  # by metric: the matches in the logs that no rank's copy has
    nearest: dict[str, str]  # by metric, for the patterns that never matched


class TargetReached(TypedDict):
    step: int
    time_s: float
    doubt: NotRequired[Literal["gap", "undated", "no origin", "profiled"]]


class RecordedMetric(MetricSummary):
    host: str


class Learning(TypedDict, total=False):
    """What the job's own metrics add to a result."""

    metrics: dict[str, RecordedMetric]
    target: Literal["reached", "not reached", "diverged"] | None
    time_to_target_s: float | None
    steps_to_target: int | None
    missing_metrics: list[str]  # those that the job's settings name, and that it never gave
