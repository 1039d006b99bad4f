"""What a host samples while a job runs."""

from typing import NotRequired, TypedDict

from bpfkit.protocol.conditions import Delayed, Held, Paced
from bpfkit.protocol.hosts import GpuUser


class Reading(Held):
    """A condition in force at the time of a sample, with the watcher's last counts."""

    bytes: int | None
    dropped_bytes: int | None
    held_back: NotRequired[int | None]
    delayed: NotRequired[Delayed | None]
    paced: NotRequired[Paced | None]
    observed_from: float | None
    observed: float | None
    turn: NotRequired[int | None]  # how often the timeline has changed it. While lifted, its value is 0
    free_links: NotRequired[list[str]]  # the job's other hosts that it does not cover
    own_site: NotRequired[list[str]]  # and those that it leaves free on purpose


class Traffic(TypedDict):
    sent_bytes: int
    received_bytes: int


class GpuReading(TypedDict):
    index: int
    clock_mhz: float | None
    power_w: float | None
    utilization_pct: float | None
    throttle: list[str]
    throttled_s: NotRequired[float]  # the driver's own count, which is read only if the GPUs have a condition


class CoreSpell(TypedDict):
    """What happened on the job's cores between two readings."""

    began: float
    ended: float
    cores: str  # those that its threads may use, as a mask in hex
    busy_ms: float  # with anybody's work
    idle_ms: float
    stolen_ms: float  # by the hypervisor
    threads_ms: float  # the job's work, by the count of its living threads
    processes_ms: float  # and by that of its processes
    helpers_ms: float  # the work of a background command, and of the delay line
    services_ms: float  # that of bpfkit's other processes, and of the daemons that serve it
    throttled_ms: float  # by `--cpus`
    wanted_ms: list[float]  # running or waiting, for the keenest threads: at most one for each core
    waited_ms: float | None  # the most that one thread did. None if the kernel does not count that
    frozen: NotRequired[bool]  # a signal had stopped one of its processes


class Silence(TypedDict):
    """Another of the job's hosts, which does not answer."""

    peer: str
    timeouts: int  # of one connection's retransmissions, in a row
    seconds: float  # since anything came from it


class LinkState(TypedDict):
    carrier_changes: int  # so far, of the job's interface and its ports
    timeouts: int  # so far, of all the host's TCP connections
    silences: list[Silence]


class Payload(TypedDict):
    """What the host of a paced job has sent so far, without headers."""

    total_bytes: int
    unrelated_bytes: int  # in TCP connections of other users, or with other ends than the paced hosts
    own_bytes: int  # in the user's TCP connections with the paced hosts, as far as samples saw those


class TrafficSplit(TypedDict):
    """Where the count of the job's interface has differed so far from what the job sent."""

    header_bytes: int  # of each packet; the counts below are without them
    foreign_bytes: int  # that others sent through it
    bypassed_bytes: int  # that the job sent through another
    spared_bytes: NotRequired[int]  # that it sent over the ports that the user spared


class Sample(Traffic):
    """A line of samples.jsonl."""

    time: float
    rdma_bytes: dict[str, int]  # sent, by adapter
    data_interface: NotRequired[Traffic]
    nfs: NotRequired[Traffic]
    conditions: list[Reading]
    core_spells: NotRequired[list[CoreSpell]]  # since the sample before
    links: NotRequired[LinkState]
    payload: NotRequired[Payload]
    split: NotRequired[TrafficSplit]
    gpus: NotRequired[list[GpuReading]]
    gpus_read: NotRequired[float]  # when nvidia-smi had answered
    strangers: NotRequired[list[GpuUser]]
    gpu_fault: NotRequired[str]
    # Only the first sample has these five.
    machine: NotRequired[str]  # another one may read the samples
    run: NotRequired[str]
    user: NotRequired[str]
    shapers: NotRequired[list[str]]
    rdma_offered: NotRequired[list[str]]  # the active adapters, unless the job was told to keep off them
    last: NotRequired[bool]


class CoreUse(TypedDict):
    """The means of the spells during the timed steps, in cores."""

    machine: str  # hosts may be containers on one machine
    cores: list[int]
    seconds: float
    busy: float
    idle: float
    stolen: float
    by_job: float
    by_helpers: float
    throttled: float
    wanted: list[float]
    waited: float


class CoreLoad(TypedDict):
    busy_share: float
