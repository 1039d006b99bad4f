"""A job on one host: what is asked, how it started, and how it is doing."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.conditions import Ask, Held, LaterAsk
from bpfkit.protocol.files import CheckpointListing, Manifest
from bpfkit.protocol.hosts import GpuChoice, GpuIdentity, Image, MountSpec, Outcome, Probe, ProcessId
from bpfkit.protocol.metrics import OutputAccount
from bpfkit.protocol.roles import Role
from bpfkit.protocol.timeline import Cue, RestartPolicy, TimelineSettings

EndReason = Literal[
    "finished", "failed", "killed", "stopped", "unconfirmed", "preempted", "lease_lapsed", "cancelled"
]


class ProfilerSpec(TypedDict, total=False):
    description: str
    env: dict[str, str]
    wrap: list[str]
    hook: str | None


class InstallSpec(TypedDict, total=False):
    pip: list[str]
    shell: list[str]
    requirements: str  # the file's text
    requirements_path: str | None  # its place in the code
    files: list[str]  # digests of the local packages that it names
    implied: bool  # by a requirements.txt, with no `install:`


class Until(TypedDict):
    """The target at which a job ends."""

    metric: str
    relation: str
    bound: float


class LauncherSettings(TypedDict, total=False):
    """The settings that go unchanged from the user to the launcher, and into the record."""

    command: Sequence[str]
    background: Sequence[str]
    roles: Sequence[Role]
    launch: str
    servers: int
    backend: str | None
    profile_steps: int
    steps: int | None
    warmup: int
    batch_size: int | None
    timeout_s: float | None
    metrics: dict[str, str]
    until: Until | None
    restart: RestartPolicy
    checkpoint_every: int | None


class JobSpec(LauncherSettings, total=False):
    """A job as it is sent. What is absent or None comes from the host's settings, or else the defaults."""

    runtime: str | None
    image: str | None
    mounts: list[MountSpec]
    env: dict[str, str]
    gpus: GpuChoice
    nproc: int | None
    cpus: float | None
    memory_bytes: int | None
    shm_bytes: int
    port: int | None
    profiler: ProfilerSpec | None
    tree: Manifest | None
    cwd: str | None
    install: InstallSpec | None
    project: str
    manual: bool
    sockets_only: bool
    data_adapters_only: bool
    lease_s: float | None
    resumes_from: CheckpointListing
    stop_grace_s: float
    timeline: TimelineSettings
    spare_ports: Sequence[int]


class KeyPair(TypedDict):
    private: str
    public: str


class HostCheck(Probe):
    """What a host can give to a job."""

    runtime: str
    image: Image | None
    missing_image: str | None
    gpus: list[GpuIdentity]
    found_no_gpu: bool
    nproc: int
    processor: str
    cores: int
    memory_bytes: int
    free_ports: list[int]
    kinds_in_force: list[str]
    kinds_asked: list[str]
    asked_port: int | None
    has_channel: bool
    spared_ports: list[int]  # the user's
    asked: NotRequired[list[Ask]]
    mpi_key: KeyPair | None
    channel_secret: str  # the first host's lets the run's launchers know each other
    notes: list[str]


class RunRequest(TypedDict):
    run: str
    dry_run: NotRequired[bool]


class JobRequest(RunRequest):
    """One start, from the check to the confirmation."""

    job: JobSpec
    conditions: list[Ask]
    later: NotRequired[list[LaterAsk]]
    peers: Sequence[HostCheck]
    install: bool
    force: bool
    library: NotRequired[dict[str, str]]  # the sources of bpfkit.job, by path
    sent: NotRequired[float]


class PullProgress(TypedDict):
    done: int
    total: int


class InstallRecord(TypedDict):
    format: int
    digest: str
    base: str | None
    layer: str
    image: str | None


class HostPart(TypedDict):
    """One host's part of a job."""

    name: str
    address: str
    interface: str
    nproc: int
    gpus: list[int]
    ranks: list[int]


class Lease(TypedDict):
    seconds: float
    checkpoint_dir: str


class PacingSpec(TypedDict):
    name: str  # of the pacer's abstract Unix socket
    rates_bps: dict[str, float]  # by address. Those with one rate share one budget
    incoming_bps: dict[str, float]  # the rates towards this host of those whose packets are kept small
    spared_ports: list[int]
    last_counts: str  # the file that it leaves


class LaunchDocument(LauncherSettings):
    """launch.json, the launcher's instructions."""

    format: int
    run: str
    out: str
    control: str
    profiler: ProfilerSpec | None
    manual: bool
    stop_grace_s: float
    hosts: list[HostPart]
    host_index: int
    port: int
    spare_ports: list[int]
    role_ports: dict[str, int]  # of each role but the main one, and of all together
    mpi_key: KeyPair | None
    numa_cpus: list[list[int] | None]
    confirm_within_s: float
    lease: Lease | None
    pacing: PacingSpec | None
    cues: list[Cue]
    channel_secret: str | None
    slurm_job: int | None


class Launched(TypedDict):
    """What a runtime tells of the launcher that it has started."""

    process: ProcessId
    container: str | None
    image: Image | None
    workdir: str
    env: dict[str, str]  # what a command needs in order to join the job; it never leaves the host


class Started(HostPart, Launched):
    """started.json."""

    format: int
    hostname: str
    user: str
    runtime: str
    gpu_details: list[GpuIdentity]
    port: int
    out: str
    time: float
    stop_grace_s: float
    network_variables: dict[str, str]
    sockets_only: bool
    uses_install: bool
    monitor: NotRequired[ProcessId | None]


class StartReply(Outcome):
    share: HostPart
    started: Started | None  # None in a dry run
    conditions: NotRequired[list[Held]]  # in a dry run, those that the launcher would hold


class Ending(TypedDict):
    """exit.json."""

    exit_code: int
    reason: EndReason
    time: float
    out_of_memory: NotRequired[bool]
    since: NotRequired[float]  # when it was decided; the ranks may take long to end
    timed_out: NotRequired[bool]
    teardown_crashes: NotRequired[list[int]]  # the ranks that crashed after their training
    container_remains: NotRequired[bool]


class FailureNote(TypedDict):
    """failure.json, which names the first rank that failed."""

    rank: int | None
    exit_code: int
    log: str
    time: float


class Failure(FailureNote):
    tail: str
    out_of_memory: bool


class ManualRank(TypedDict):
    rank: int
    command: list[str]
    env: dict[str, str]


class StackFrame(TypedDict):
    file: str
    line: int
    function: str


class RankProgress(TypedDict):
    """How one rank is getting on."""

    rank: int
    step: int
    quiet_s: float | None  # since its last step, or the last event that held it up; None before its first
    usual_s: float | None  # the longest of its recent steps
    ended_by: Literal["steps", "script"] | None
    stack: list[StackFrame]  # innermost first; known once it has been quiet for some seconds


class Sighting(TypedDict):
    """target.json: a host's lowest rank that gives the target's metric, and when that reached the target."""

    rank: int
    time: float | None
    step: int | None


class JobState(TypedDict):
    state: Literal["absent", "running", "exited", "unknown"]  # only the controller says "unknown"
    exit_code: int | None
    reason: EndReason | None
    rebooted: bool
    started: float | None
    ended: float | None
    step: int | None
    failure: Failure | None
    preemptible: bool
    manual: list[ManualRank]
    timed_out: bool
    progress: list[RankProgress]  # now, or when it ended
    notices: list[str]
    news: NotRequired[list[str]]  # the latest that has happened on the run's timeline, on any host
    sighting: Sighting | None
    output: NotRequired[OutputAccount | None]


class StatusRequest(TypedDict):
    run: str | None


class JobStatus(JobState):
    run: str | None
    conditions: list[Held]


class FollowRequest(RunRequest):
    wait_s: float
    logs: NotRequired[str | None]  # a pattern for the names of the logs to send
    offsets: NotRequired[dict[str, int]]


class Followed(JobState):
    settled: bool


class LogPiece(TypedDict):
    log: str
    offset: int
    text: str


class StopRequest(RunRequest):
    patience_s: NotRequired[float | None]


class Stopped(JobState):
    changed: bool
    commands: list[str]
