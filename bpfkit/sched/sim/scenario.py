"""One simulation, described in plain values that can be sent to another process, and its result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypedDict

from bpfkit.common.format import counted
from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import MODELS, Model
from bpfkit.sched.rules import Rules, make_rules
from bpfkit.sched.sim.history import ClusterSample, FinishedJob, SimHistory
from bpfkit.sched.sim.metrics import Metrics, resample, summarise
from bpfkit.sched.sim.simulation import SimSettings, Simulation
from bpfkit.sched.sim.workload import Workload

_TIMELINE_POINTS = 300
_FIRST_NEWS_AFTER_S = 3.0
_LONGEST_SILENCE_S = 30.0


class SimSummary(Metrics):
    """The figures of one simulation, with what was simulated."""

    rules: str
    policy: str
    allocation: str
    load: float | None


class RuleChanges(TypedDict, total=False):
    """The other arguments of `make_rules`."""

    admission: str
    placement: str | None
    backfill: bool | None
    round_s: float | None


@dataclass(frozen=True)
class SimResult:
    summary: SimSummary
    outcomes: list[FinishedJob]
    timeline: list[ClusterSample]
    # How many jobs had arrived when the simulation ended.
    arrivals: int


class SimProgress(NamedTuple):
    """How far a simulation that takes long has come."""

    scenario: "Scenario"
    arrived: int
    finished: int  # Of the measured jobs.
    elapsed_s: float


@dataclass(frozen=True)
class Scenario:
    workload: Workload
    cluster: Capacity
    preset: str = "synergy"
    policy: str = "fifo"
    allocation: str = "fair"
    overrides: RuleChanges = field(default_factory=RuleChanges)
    settings: SimSettings = field(default_factory=SimSettings)
    models: Mapping[str, Model] = field(default_factory=lambda: MODELS)

    def jobs(self, arrivals: int = 0) -> list[TraceJob]:
        """List the workload. Of an endless one: `arrivals` jobs, and at least up to the last measured."""
        window = self.settings.measure
        limit = max(arrivals, window.stop) if window and self.workload.endless else None
        return list(islice(self.workload, limit))

    @property
    def measured_jobs(self) -> int:
        """How many jobs must finish, at most."""
        workload, window = self.workload, self.settings.measure
        return min(filter(None, (workload.jobs, len(workload.trace or ()), len(window or ()))))

    def rules(self) -> Rules:
        return make_rules(self.preset, policy=self.policy, allocation=self.allocation, **self.overrides)

    def response_lag_s(self, rules: Rules) -> float:
        """Give the time to add to each job's wait: Blox counts a job's first round as waiting."""
        return rules.round_s if self.preset == "blox" else 0.0

    def run(self, on_progress: Callable[[SimProgress], None] = lambda progress: None) -> SimResult:
        rules = self.rules()
        simulation = Simulation(self.workload, self.cluster, rules, self.settings, self.models)
        history = simulation.run(self._now_and_then(on_progress))
        if history.too_large and not history.outcomes:
            gpus = counted(self.cluster.gpus, "GPU")
            raise InputError(f"every measured job is too large for the cluster of {gpus}")
        if not history.outcomes:
            raise InputError("no job has an id in the range of --measure")
        summary: SimSummary = {
            "rules": self.preset,
            "policy": self.policy,
            "allocation": self.allocation,
            "load": self.workload.load,
            **summarise(history, self.cluster, self.response_lag_s(rules)),
        }
        samples = history.timeline
        timeline = resample(samples, samples[0].time_s, samples[-1].time_s, _TIMELINE_POINTS)
        return SimResult(summary, history.outcomes, timeline, history.arrivals)

    def _now_and_then(self, on_progress: Callable[[SimProgress], None]) -> Callable[[SimHistory], None]:
        """Pass the progress on soon, and then at longer intervals."""
        began, due_s = time.monotonic(), _FIRST_NEWS_AFTER_S

        def after_round(history: SimHistory) -> None:
            nonlocal due_s
            if (elapsed_s := time.monotonic() - began) >= due_s:
                due_s = elapsed_s + min(elapsed_s, _LONGEST_SILENCE_S)
                on_progress(SimProgress(self, history.arrivals, len(history.outcomes), elapsed_s))

        return after_round
