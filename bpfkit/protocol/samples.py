"""What a host samples while a job runs."""

from typing import NotRequired, TypedDict

from bpfkit.protocol.conditions import Delayed, Held
from bpfkit.protocol.hosts import GpuUser


class Reading(Held):
    """A condition in force at the time of a sample, with the watcher's last counts."""

    bytes: int | None
    dropped_bytes: int | None
    held_back: NotRequired[int | None]
    delayed: NotRequired[Delayed | None]
    observed_from: float | None
    observed: float | None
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


class CoreTimes(TypedDict):
    """Seconds of work so far."""

    machine_s: float
    job_s: float
    machine: NotRequired[str]  # another one may read the samples
    count: NotRequired[int]  # of the cores


class Sample(Traffic):
    """A line of samples.jsonl."""

    time: float
    rdma_bytes: dict[str, int]  # sent, by adapter
    data_interface: NotRequired[Traffic]
    nfs: NotRequired[Traffic]
    conditions: list[Reading]
    cores: NotRequired[CoreTimes]
    gpus: NotRequired[list[GpuReading]]
    strangers: NotRequired[list[GpuUser]]
    gpu_fault: NotRequired[str]
    # Only the first sample has these four.
    run: NotRequired[str]
    user: NotRequired[str]
    shapers: NotRequired[list[str]]
    rdma_offered: NotRequired[list[str]]  # the active adapters, unless the job was told to keep off them
    last: NotRequired[bool]


class CoreUse(TypedDict):
    """The mean number of busy cores during the measured steps."""

    machine: str  # hosts may be containers on one machine
    cores: int
    busy: float
    by_job: float
