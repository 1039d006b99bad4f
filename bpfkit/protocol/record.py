"""run.json. The command line and plain playbooks write the same keys."""

from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.hosts import GpuChoice, GpuIdentity, Image, MountSpec, ProcessId
from bpfkit.protocol.jobs import EndReason, Failure, InstallSpec, JobSpec, LauncherSettings, ProfilerSpec
from bpfkit.protocol.metrics import Learning
from bpfkit.protocol.results import CheckResult, DataPath, ProvenCondition, RankSteps
from bpfkit.protocol.timeline import Recovery, TimelineSettings


class CollectPatterns(TypedDict):
    include: list[str]
    exclude: list[str]


class RecordedJob(LauncherSettings, TimelineSettings):
    """The job as it was asked for. Each quantity adds its own keys, such as `bandwidth_bps`."""

    name: str | None
    runtime: str | None
    image: str | None
    mounts: list[MountSpec]
    env: dict[str, str]
    workdir: str | None
    cwd: str | None
    install: InstallSpec | None
    before: str | None
    after: str | None
    gpus: GpuChoice
    gpus_by_host: dict[str, GpuChoice]
    nproc: int | None
    cpus: float | None
    cpus_by_host: dict[str, float | None]
    memory_bytes: int | None
    shm_bytes: int
    port: int | None
    spare_ports: list[int]
    profile: str | None
    profiler: ProfilerSpec | None
    global_batch_size: int | None
    tokens_per_sample: int | None
    separate_groups: bool
    shared_cores: bool
    collect: CollectPatterns
    limiter: str
    sites: dict[str, list[str]]
    sockets_only: bool


class RecordedAllotment(TypedDict):
    job: int
    restarts: int
    gpu_count: int
    hosts_with_fewer: list[str]
    gpus: list[int]
    shares_dir: bool


class RecordedEmulation(TypedDict):
    holder: ProcessId
    users_pid: int | None
    cores: list[list[int]]


class CutOff(TypedDict):
    """The end of a Slurm job's hold on its hosts."""

    why: str
    time: float | None


class Connection(TypedDict, total=False):
    """How to reach a host again. Defaults are left out."""

    transport: str
    local: bool
    address: str
    user: str
    port: int
    ssh_args: list[str]
    python: str
    dir: str
    grace_s: float
    slurm: RecordedAllotment
    emulation: RecordedEmulation


class ClockOffset(TypedDict):
    """A host's clock minus the controller's. None where it was not measured."""

    clock_offset_s: float | None
    clock_error_s: float | None


class HostAtStart(TypedDict, total=False):
    address: str
    interface: str
    ranks: list[int]
    hostname: str
    user: str
    runtime: str
    image: Image | None
    container: str | None
    out: str
    workdir: str
    gpus: list[GpuIdentity]
    uses_install: bool  # whether this run made it or an earlier one


class HostAtEnd(TypedDict, total=False):
    state: str | None
    exit_code: int | None
    reason: EndReason | None
    transport: DataPath | None
    versions: dict[str, str | None] | None
    rdma_bytes: int | None
    energy_j: float | None


class RecordedHost(ClockOffset, HostAtStart, HostAtEnd):
    name: str
    connection: Connection | None  # None after a playbook, whose inventory knows the way


class RecordedCondition(ProvenCondition):
    host: str


class RecordedRank(RankSteps):
    host: str


class HostFailure(Failure):
    host: str


class Breakdown(TypedDict, total=False):
    """What the traces add to a result: the mean over the ranks for each step, and for GPU time the sum."""

    compute_ms: float | None
    exposed_comm_ms: float | None
    idle_ms: float | None
    gpu_active_ms: float | None
    gpu_idle_ms: float | None


class RunResult(Breakdown, Learning, Recovery):
    state: EndReason | Literal["running", "unknown"]
    exit_code: int | None
    failure: HostFailure | None
    valid: bool
    reasons: list[str]
    checks: list[CheckResult]
    limiter: NotRequired[str | None]  # what held the bandwidth; older records have it in `conditions`
    withheld: dict[str, str]  # why each of these figures is null, and what settles it
    step_ms: float | None
    mean_step_ms: NotRequired[float | None]  # older records have only the median
    step_ms_p10: float | None
    step_ms_p90: float | None
    measured_steps: int | None
    slowest_rank: int | None
    steps: int
    global_batch_size: int | None
    samples_per_s: float | None
    samples_withheld: NotRequired[str | None]  # why the run has no `samples_per_s`
    # Older records lack these four.
    tokens_per_s: NotRequired[float | None]
    sent_bytes_per_step: NotRequired[float | None]  # the mean over the hosts
    energy_j_per_step: NotRequired[float | None]
    energy_j_to_target: NotRequired[float | None]
    gpus_used: int
    clock_mhz: float | None
    energy_j: float | None
    background_samples_per_step: float | None
    backend: str | None
    transport: str | None
    ranks: list[RecordedRank]
    emulated: NotRequired[bool]
    ranks_share: NotRequired[list[str]]  # on emulated hosts: "cores" and "GPUs"
    after_tasks_failed: NotRequired[bool]


class GitState(TypedDict):
    commit: str | None
    dirty: bool | None


class Code(GitState):
    folder: str
    digest: str | None


class SweepNote(TypedDict):
    """A run's place in its sweep."""

    name: str
    point: dict[str, float | str | None]
    repeat: int
    conditions: dict[str, list[str]]  # the kinds that the sweep set, by host
    cores_per_gpu: float
    memory_per_gpu_bytes: float
    measured_bps: NotRequired[float | None]
    duration_s: NotRequired[float | None]


class QueueNote(TypedDict):
    job: int
    user: str
    allocation: dict[str, JobSpec]


class Context(TypedDict, total=False):
    """What a sweep, the queue or a loan of hosts adds to the records of its runs."""

    sweep: SweepNote
    queue: QueueNote
    slurm_job: int


class RunRecord(Context):
    format: int
    run: str
    created: str
    job: RecordedJob
    hosts: list[RecordedHost]
    inventory: list[str]
    versions: dict[str, str]
    code: Code | None
    conditions: list[RecordedCondition]
    result: RunResult | None
    after_tasks_ran: NotRequired[bool]
