"""One simulation, described in plain values that can be sent to another process, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TypedDict

from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import MODELS, Model
from bpfkit.sched.rules import Rules, make_rules
from bpfkit.sched.sim.metrics import Metrics, resample, summarise
from bpfkit.sched.sim.simulation import ClusterSample, FinishedJob, SimSettings, simulate
from bpfkit.sched.sim.workload import Workload

_TIMELINE_POINTS = 300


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

    def rules(self) -> Rules:
        return make_rules(self.preset, policy=self.policy, allocation=self.allocation, **self.overrides)

    def response_lag_s(self, rules: Rules) -> float:
        """Give the time to add to each job's wait: Blox counts a job's first round as waiting."""
        return rules.round_s if self.preset == "blox" else 0.0

    def run(self) -> SimResult:
        rules = self.rules()
        history = simulate(self.workload, self.cluster, rules, self.settings, self.models)
        if history.too_large and not history.outcomes:
            raise InputError(f"every measured job is too large for the cluster of {self.cluster.gpus} GPUs")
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
