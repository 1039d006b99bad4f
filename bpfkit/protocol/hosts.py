"""A host, as the controller describes it and as it describes itself."""

from typing import Literal, NotRequired, TypedDict

# Indexes as nvidia-smi numbers them. None leaves the choice to the next default.
GpuChoice = list[int] | Literal["all"] | None


class Nothing(TypedDict):
    """A request or a reply with no content."""


class Outcome(TypedDict):
    """What an operation changed, or in a dry run would change."""

    changed: bool
    commands: NotRequired[list[str]]
    notes: NotRequired[list[str]]


class Trouble(TypedDict):
    """A `Problem`, as it travels."""

    found: str
    fix: str | None
    bad_input: bool


class MountSpec(TypedDict):
    source: str
    target: str
    read_only: NotRequired[bool]


class SlurmPart(TypedDict):
    job: int
    gpus: list[int]  # the only ones that may be used


class HostSettings(TypedDict):
    """The inventory's word on one host. Every operation gets it beside its request."""

    name: str
    interface: NotRequired[str | None]
    gpus: NotRequired[GpuChoice]
    nproc: NotRequired[int | None]
    image: NotRequired[str | None]
    runtime: NotRequired[str | None]
    mounts: NotRequired[list[MountSpec]]
    env: NotRequired[dict[str, str]]
    dir: NotRequired[str | None]
    grace_s: NotRequired[float | None]
    slurm: NotRequired[SlurmPart | None]  # if the program runs in a step of a Slurm job
    is_deputy: NotRequired[bool]  # if it runs on another machine, which sees only the host's files
    is_emulated: NotRequired[bool]  # if it is namespaces on the controller's machine, where root is to be had


class StepRequest(TypedDict):
    files: list[str]  # that the controller has just made


class StepSurvey(TypedDict):
    gpus: list[int]
    files: list[str]  # those that the host sees too


class Network(TypedDict):
    addresses: dict[str, list[str]]  # by interface
    routes: list[tuple[str, str, int]]  # destination, interface and metric


class JobUse(TypedDict):
    """What a job that is about to start will use, as far as its conditions depend on that."""

    gpus: list[int]
    nccl_variables: dict[str, str]
    gpu_query_s: NotRequired[float]  # how long nvidia-smi took to list them


class Probe(Network):
    """What the other hosts need to know about one. Later requests carry every host's, as `peers`."""

    name: str
    hostname: str
    user: str
    uid: int
    login_address: str | None
    ssh_port: int | None
    interface: str | None
    speeds: dict[str, int]  # in bit/s, of the interfaces that know theirs
    down: list[str]  # the interfaces that have an address, but no link
    loopback: str
    change: str  # names the change that follows, so that it can be undone unseen
    time: float
    clock_ahead_s: float  # of the controller's, which fills this in as the probe arrives
    job: JobUse | None


class ClockReading(TypedDict):
    time: float


class ProcessId(TypedDict):
    """Tells a process from a later one with the same id."""

    pid: int
    started: str | None
    boot: str


class _NewerGpuIdentity(TypedDict, total=False):
    top_clock_mhz: float | None  # Older records lack it.


class GpuIdentity(_NewerGpuIdentity):
    index: int
    uuid: str
    name: str
    driver: str
    bus_id: str


class Gpu(GpuIdentity):
    """A reading of nvidia-smi. A number is None where the card does not give it."""

    persistence: str
    mig: str
    throttle: list[str]
    utilization_pct: float | None
    memory_used_mib: float | None
    power_w: float | None
    power_limit_w: float | None
    power_min_w: float | None
    power_max_w: float | None
    clock_mhz: float | None
    max_clock_mhz: float | None
    application_mhz: float | None
    application_memory_mhz: float | None
    default_mhz: float | None
    default_memory_mhz: float | None


class GpuUser(TypedDict):
    """A compute process on a GPU."""

    gpu: int
    pid: int
    name: str
    uid: int | None
    user: str
    run: str | None


class Image(TypedDict):
    name: str
    id: str
    digest: str | None
    workdir: str | None
