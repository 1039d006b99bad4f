"""One simulation, described in plain values that can be sent to another process, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.models import MODELS, Model
from bpfkit.sched.rules import Rules, make_rules
from bpfkit.sched.sim.metrics import resample, summarise
from bpfkit.sched.sim.simulation import ClusterSample, FinishedJob, SimSettings, simulate
from bpfkit.sched.sim.workload import Workload

_TIMELINE_POINTS = 300


@dataclass(frozen=True)
class SimResult:
    summary: dict[str, Any]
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
    # The other arguments of `make_rules`.
    overrides: Mapping[str, Any] = field(default_factory=dict)
    settings: SimSettings = field(default_factory=SimSettings)
    models: Mapping[str, Model] = field(default_factory=lambda: MODELS)

    @property
    def labels(self) -> dict[str, Any]:
        return {"policy": self.policy, "allocation": self.allocation, "load": self.workload.load}

    def rules(self) -> Rules:
        return make_rules(self.preset, policy=self.policy, allocation=self.allocation, **self.overrides)

    def response_lag_s(self, rules: Rules) -> float:
        """Blox counts a job's first round as waiting."""
        return rules.round_s if self.preset == "blox" else 0.0

    def run(self) -> SimResult:
        rules = self.rules()
        history = simulate(self.workload, self.cluster, rules, self.settings, self.models)
        if history.too_large and not history.outcomes:
            raise InputError(f"every measured job is too large for the cluster of {self.cluster.gpus} GPUs")
        if not history.outcomes:
            raise InputError("no job has an id in the range of --measure")
        timeline = history.timeline
        return SimResult(
            {
                "rules": self.preset,
                **self.labels,
                **summarise(history, self.cluster, self.response_lag_s(rules)),
            },
            history.outcomes,
            resample(timeline, timeline[0].time_s, timeline[-1].time_s, _TIMELINE_POINTS),
            history.arrivals,
        )
