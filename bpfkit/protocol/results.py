"""What is measured during a run."""

from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.conditions import DelayMethod
from bpfkit.protocol.jobs import Ending, JobState
from bpfkit.protocol.metrics import MetricSummary, TargetReached
from bpfkit.protocol.samples import CoreUse

# The way that a job's traffic takes. Records and tables call it `transport`.
DataPath = Literal["socket", "rdma"]
CheckState = Literal["held", "failed", "warning", "unchecked"]


class ProvenCondition(TypedDict):
    """What was asked beside what was measured."""

    kind: str
    resource: str
    gpu: NotRequired[int]
    owner: str
    asked: float
    read_back: float | None
    measured: float | None
    bytes: NotRequired[int]
    verified: NotRequired[bool]
    delayed_by: NotRequired[DelayMethod]
    free_links: NotRequired[list[str]]
    by_site: NotRequired[dict[str, float]]


class StepLine(TypedDict):
    """A line of a rank's steps.jsonl."""

    step: int
    ms: float
    end: float
    phase: str
    samples: int | None
    traced: NotRequired[bool]
    sent_bytes: NotRequired[int]  # by the whole host, on the job's interface
    sent_in_pause_bytes: NotRequired[int]  # since the step before, outside any step
    late_ms: NotRequired[float]  # the most that a GPU can have been behind at `end`


class RankSharing(TypedDict):
    """As `bpfkit.job.rank.sharing` writes it."""

    has_optimizer: bool
    replicas: int | None
    mesh_size: int | None
    sharded_over: int
    stage: int | None
    has_sent: bool
    first_batch: int | None


class RankInfo(TypedDict, total=False):
    """A rank's info.json."""

    backend: str | None
    group_size: int | None
    versions: dict[str, str | None]
    sharing: RankSharing
    untimed_ms: float  # work that JAX had yet to do when a loop ended
    lost_steps: int  # that it could not write down
    ended_by: Literal["steps", "script"]
    ended_at: float


class RankSteps(TypedDict):
    rank: int
    steps: int
    measured_steps: int
    step_ms: float | None
    step_ms_p10: float | None
    step_ms_p90: float | None
    batch_size: int | None
    # Means over the measured steps. Older records lack them.
    mean_step_ms: NotRequired[float | None]
    samples_per_step: NotRequired[float | None]
    measured_until: NotRequired[float | None]  # the end of the last of them, on the host's clock


class CheckResult(TypedDict):
    """What a check found. In a run's result, there is one for each check."""

    name: str
    state: CheckState
    detail: str
    withholds: NotRequired[list[str]]  # the keys of the figures that it could not confirm


class Judgement(TypedDict):
    conditions: list[ProvenCondition]
    checks: list[CheckResult]
    energy_j: float | None
    clock_mhz: float | None
    rdma_bytes: int


class HostResult(JobState, Judgement):
    ranks: list[RankSteps]
    infos: dict[str, RankInfo]  # by rank, for each that joined a group or took a step
    core_use: CoreUse | None
    was_told_to_stop: bool  # before anything else had ended it
    ending: Ending | None
    metrics: dict[str, MetricSummary]
    reached: TargetReached | None
    background_samples_per_step: float | None
    transport: DataPath | None
    backend: str | None
    versions: dict[str, str | None] | None
    still_set: list[str]
