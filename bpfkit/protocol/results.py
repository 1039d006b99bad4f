"""What is measured during a run."""

from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.conditions import DelayMethod
from bpfkit.protocol.jobs import Ending, JobState
from bpfkit.protocol.metrics import MetricSummary, TargetReached
from bpfkit.protocol.samples import CoreUse
from bpfkit.protocol.timeline import HostTimeline

# The way that a job's traffic takes. Records and tables call it `transport`.
DataPath = Literal["socket", "rdma", "nvlink"]
Basis = Literal["declared", "confirmed"]  # by `bpfkit.steps`, or by the sampler and the model together
Span = list[float]  # its start and its end, on a host's clock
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
    changed: NotRequired[bool]  # by the timeline; `asked` is then only its first value, or 0 for none


class StepLine(TypedDict):
    """A line of a rank's steps.jsonl."""

    step: int
    ms: float
    end: float
    phase: str
    samples: int | None
    basis: NotRequired[Basis]
    tokens: NotRequired[int]
    traced: NotRequired[bool]
    passes: NotRequired[int]  # backward
    fed: NotRequired[int]  # the sizes of the batches that were drawn last before those passes, added up
    updates: NotRequired[int]  # of any optimizer
    collectives: NotRequired[int]
    asides: NotRequired[int]  # passes without gradients, and calls of torch.save
    aside_ms: NotRequired[float]
    sent_bytes: NotRequired[int]  # by the whole host, on the job's interface
    sent_packets: NotRequired[int]  # in which those bytes left
    sent_in_pause_bytes: NotRequired[int]  # since the step before, outside any step
    late_ms: NotRequired[float]  # the most that a GPU can have been behind at `end`
    # Only the first line of each process has these two.
    born: NotRequired[float]  # when the process started
    is_own_count: NotRequired[bool]  # the checkpoint hook has set `step`, so it is the job's own number


class RankSharing(TypedDict):
    """As `bpfkit.job.rank.sharing` writes it."""

    trained_bytes: int
    is_replica: bool
    splits_tensors: bool
    has_sent: bool
    indices: int | None
    batch: int | None
    inputs: int | None
    has_own_collator: bool


class RankInfo(TypedDict, total=False):
    """A rank's info.json."""

    pid: int  # as its launcher sees it
    backend: str | None
    group_size: int | None
    versions: dict[str, str | None]
    sharing: RankSharing
    untimed_ms: float  # work that JAX had yet to do when a loop ended
    marks_steps: bool  # with `bpfkit.steps`
    exchanges_between_loops: bool  # of `bpfkit.steps`
    has_graphed_steps: bool  # an update is inside a CUDA graph or a compiled one, where no hook sees it
    lead_in_ms: float  # the part of its first step that came before the first pass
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


class RareWork(TypedDict):
    what: str
    at: list[int]  # the first few steps that had it
    count: int
    needs: int  # the measured steps that would settle it


class RankAccount(TypedDict):
    """What a rank's figures are held against. Unless a key says otherwise, it is of the measured steps."""

    basis: Basis | None  # of every step's samples
    has_drawn: bool  # from a DataLoader
    are_alike: bool  # in their passes and their batches
    rare_work: RareWork | None
    unsure_ms: float  # of steps with validation, and that may be an exchange or part of the validation
    interruptions: int  # steps from which validation or a checkpoint was taken out
    left_out_ms: float
    paused_ms: float  # between loops of `bpfkit.steps`
    untrained_ms: float  # validation and checkpoints that are still in them
    collectives: int | None
    collectives_in_all: int | None
    most_sent_bytes: int | None  # in a step, by its host
    restarted_after: int | None
    has_tokens: bool  # in any of its steps
    # These four are of the steps that its means cover.
    tokens_per_step: float | None  # if each has some
    sent_bytes: int | None  # by its host
    sent_packets: int
    spans: list[Span]  # their time, without the validation and pauses that the step time leaves out


class OtherTraffic(TypedDict):
    """What the `sent_bytes` of a host's first rank holds that is not the job's data, and what it lacks."""

    header_bytes: int
    foreign_bytes: float
    unsure_bytes: float  # by how much that may be off
    bypassed_bytes: float


class PowerReading(TypedDict):
    began: float
    ended: float
    watts: dict[str, float | None]  # by the GPU's index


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
    power: list[PowerReading]
    clock_mhz: float | None
    rdma_bytes: int


class HostResult(JobState, Judgement):
    ranks: list[RankSteps]
    accounts: list[RankAccount]  # in the order of `ranks`
    infos: dict[str, RankInfo]  # by rank, for each that joined a group or took a step
    core_use: CoreUse | None
    other_traffic: OtherTraffic | None
    was_told_to_stop: bool  # before anything else had ended it
    ending: Ending | None
    metrics: dict[str, MetricSummary]
    reached: TargetReached | None
    background_samples_per_step: float | None
    transport: DataPath | None
    backend: str | None
    versions: dict[str, str | None] | None
    still_set: list[str]
    timeline: NotRequired[HostTimeline | None]
