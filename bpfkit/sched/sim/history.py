"""What a simulation records."""

from dataclasses import dataclass, field
from typing import NamedTuple


class FinishedJob(NamedTuple):
    job_id: int
    arrival_s: float
    start_s: float
    finish_s: float
    gpus: int
    duration_s: float
    preemptions: int
    model: str | None
    name: str

    @property
    def jct_s(self) -> float:
        return self.finish_s - self.arrival_s

    @property
    def wait_s(self) -> float:
        return self.start_s - self.arrival_s


class ClusterSample(NamedTuple):
    """The cluster from `time_s` until the next sample."""

    time_s: float
    jobs: float
    running: float
    gpus_wanted: float
    gpus: float
    cores: float
    memory_gb: float


@dataclass
class SimHistory:
    """What happened. `outcomes` and `too_large` cover the measured jobs, and the other fields all jobs."""

    outcomes: list[FinishedJob] = field(default_factory=list)
    timeline: list[ClusterSample] = field(default_factory=list)
    too_large: list[int] = field(default_factory=list)
    arrivals: int = 0
