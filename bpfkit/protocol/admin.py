"""What `doctor`, `exec`, `shell`, `image` and `net check` ask of a host."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.conditions import Held
from bpfkit.protocol.hosts import Gpu, Probe, Trouble
from bpfkit.protocol.jobs import JobRequest, JobSpec

SudoAccess = Literal["root", "free", "password", "refused", "absent"]
Stream = Literal["stdout", "stderr"]


class ImageIdentity(TypedDict):
    id: str
    content: str
    architecture: str
    created: str
    bytes: int


class RuntimeHealth(TypedDict):
    found: str
    fix: NotRequired[str]  # given only if what was found is a problem
    images_folder: NotRequired[str | None]
    image_name: NotRequired[str]
    image: NotRequired[ImageIdentity | None]
    lifts_memlock: NotRequired[bool]  # the job may lock more memory than the login
    cautions: NotRequired[list[Trouble]]


class GpuHealth(TypedDict):
    chosen: list[Gpu]
    users: list[str]
    absent: str | None  # why there are none
    query_s: NotRequired[float]  # how long nvidia-smi took to list them
    capabilities: NotRequired[list[str]]  # the chosen GPUs' compute capabilities, such as 8.0


class TorchBuild(TypedDict):
    version: str
    architectures: list[str]  # such as sm_80 and compute_90; none in a build without CUDA


class Libraries(TypedDict):
    """What the job would find in its image, or in the login's environment."""

    has_verbs: bool
    has_net_plugin: bool  # NCCL's, through which it reaches Slingshot
    has_compiler: bool
    torch: TorchBuild | None


class LinkHealth(TypedDict):
    speed_bps: int | None
    mtu: str


class RdmaHealth(TypedDict):
    adapters: dict[str, bool]  # whether each is active
    offered: list[str]  # those that NCCL should find under the job's variables, and Slingshot's cards
    has_devices: bool
    may_lock_memory: bool


class Disk(TypedDict):
    path: str
    free_bytes: int


class SudoReply(TypedDict):
    access: SudoAccess
    has_tc: bool


class ExamineRequest(TypedDict):
    job: JobSpec


class Health(TypedDict):
    """A part that could not be looked at is None, and `troubles` says why under the same key."""

    probe: Probe
    python: str
    missing_tools: list[str]
    missing_mounts: list[str]
    links: dict[str, LinkHealth]
    rdma: RdmaHealth
    runtime_name: str
    sudo: SudoAccess | None
    has_sudo_rs: NotRequired[bool | None]
    libraries: NotRequired[Libraries | None]  # looked at for a job with GPUs, once its image is there
    runtime: RuntimeHealth | None
    gpus: GpuHealth | None
    disks: dict[str, Disk] | None  # by what each holds: runs or images
    conditions: list[Held] | None
    troubles: dict[str, Trouble]


class ExecuteRequest(TypedDict):
    command: list[str]
    run: str | None
    sudo: bool
    timeout_s: float | None
    dry_run: bool


class OutputPiece(TypedDict):
    stream: Stream
    text: str


class Executed(TypedDict):
    exit_code: int | None  # None in a dry run
    cut_short: str | None
    commands: NotRequired[list[str]]


class ShellRequest(TypedDict):
    session: str  # names a scratch folder
    has_terminal: bool
    dry_run: bool
    run: NotRequired[str]  # the run to join
    like: NotRequired[JobRequest]  # or the job whose surroundings the shell gets


class PreparedShell(TypedDict):
    script: str
    commands: list[str]
    notes: list[str]


class EngineRequest(TypedDict):
    runtime: str | None  # the job's; None leaves it to the host's own setting


class EngineFacts(TypedDict):
    words: list[str]  # what its command lines begin with
    architecture: str
    endpoint: str | None  # Podman listens nowhere
    loads_gzip: bool


class ImageRequest(EngineRequest):
    image: str


class TagRequest(ImageRequest):
    id: str


class FoundImage(TypedDict):
    image: ImageIdentity | None


class SinkRequest(TypedDict):
    peers: Sequence[Probe]


class Sink(TypedDict):
    address: str
    port: int


class FlowRequest(TypedDict):
    sender: str
    receiver: str
    sink: Sink
    seconds: float


class LinkLimit(TypedDict):
    """A limit that one end of a link has for the link's direction."""

    kind: str
    rate_bps: float
    covers_link: bool  # it may have been set for other hosts only


class Flow(TypedDict):
    measured_bps: int | None  # only the receiver counts
    rtt_ms: float | None  # the least; only the receiver times it
    limits: list[LinkLimit]
