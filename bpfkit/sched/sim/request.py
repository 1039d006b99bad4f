"""What a user asked of `sim`: checked, and turned into scenarios."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import JobTrace, TraceJob
from bpfkit.sched.readers import ReadOptions, read_trace
from bpfkit.sched.readers.sensitivity import known_models
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.sim.metrics import describe
from bpfkit.sched.sim.scenario import Scenario
from bpfkit.sched.sim.simulation import SimSettings
from bpfkit.sched.sim.workload import DEFAULT_MIX, Workload

TIME_UNITS_S = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}
_DEFAULT_LOAD, _STATIC_JOBS = 9.0, 100


@dataclass(frozen=True, kw_only=True)
class SimRequest:
    """The fields are the command's options."""

    trace: Path | None
    trace_format: str | None
    time_unit: str | None
    models: str | None
    sensitivity: tuple[Path, ...]
    loads: tuple[float, ...]
    jobs: int | None
    static: bool
    mix: tuple[float, ...]
    multi_gpu: bool
    durations: str | None
    seed: int
    cluster: str | None
    rules: str
    policies: tuple[str, ...]
    allocations: tuple[str, ...]
    admission: str
    placement: str | None
    backfill: bool | None
    round_s: float | None
    first_round_s: float | None
    start_cost_s: float
    preemption_cost_s: float
    measure: range | None
    prioritise_measured: bool

    def prepare(self) -> tuple[list[Scenario], JobTrace]:
        """One scenario for each load, policy and allocation, and what there is to say about the trace."""
        self._check()
        models = known_models(self.sensitivity)
        trace = JobTrace()
        if self.trace is not None:
            keep_models = self.models in (None, "trace") and not self.mix
            options = ReadOptions(
                models, keep_models, TIME_UNITS_S[self.time_unit] if self.time_unit else None
            )
            trace = read_trace(self.trace, options, self.trace_format)
        workload = self._workload(trace)
        if (
            self.trace
            and not workload.mix
            and {*self.allocations} - {"fair"}
            and not any(j.model for j in trace.jobs)
        ):
            trace.notes.append(
                "no job has a model, so every allocation is as fast as fair; --models mix deals some"
            )
        blox = self.rules == "blox"
        cluster = read_cluster(self.cluster or ("32x4" if blox else "16x8"))
        steady_state = range(3000, 4001) if blox else range(4000, 5000)
        settings = SimSettings(
            self.measure or (steady_state if workload.endless else None),
            self.prioritise_measured,
            self.start_cost_s,
            self.preemption_cost_s,
            self.first_round_s,
        )
        if workload.endless:
            trace.notes += _overload_notes(
                replace(workload, load=max(self.loads or [_DEFAULT_LOAD])), cluster
            )
        overrides = {name: getattr(self, name) for name in ("admission", "placement", "backfill", "round_s")}
        return [
            Scenario(
                replace(workload, load=load),
                cluster,
                self.rules,
                policy,
                allocation,
                overrides,
                settings,
                models,
            )
            for load in dict.fromkeys(self.loads or [workload.load])
            for policy in dict.fromkeys(self.policies)
            for allocation in dict.fromkeys(self.allocations)
        ], trace

    def _workload(self, trace: JobTrace) -> Workload:
        generated = self.trace is None
        return Workload(
            trace=None if generated else trace.jobs,
            jobs=self.jobs or (_STATIC_JOBS if generated and self.static else None),
            load=_DEFAULT_LOAD if generated and not self.static else None,
            static=self.static,
            mix=self.mix or (DEFAULT_MIX if self.models == "mix" else None),
            multi_gpu=self.multi_gpu,
            durations=self.durations or "long",
            seed=self.seed,
        )

    def _check(self) -> None:
        conflicts = {
            "--static and --load both set the arrivals; give one": self.static and self.loads,
            "--multi-gpu and --durations shape generated jobs; leave out --trace": self.trace
            and (self.multi_gpu or self.durations),
            "--format, --time-unit and --models need a --trace": not self.trace
            and (self.trace_format or self.time_unit or self.models),
            f"--mix deals models, so it cannot go with --models {self.models}": self.mix
            and self.models in ("trace", "none"),
            "--mix is three shares, for image, language and speech, as in 20,70,10": self.mix
            and (len(self.mix) != 3 or not any(self.mix)),
            "--load is in jobs an hour, and must be above 0": 0 in self.loads,
            "--prioritise-measured needs --measure": self.prioritise_measured
            and not self.measure
            and (self.trace or self.jobs or self.static),
        }
        for message, found in conflicts.items():
            if found:
                raise InputError(message)


def _overload_notes(workload: Workload, cluster: Capacity) -> list[str]:
    """Beyond what any allocation can make up for, an endless stream makes for a very long simulation."""
    offered = describe(list(islice(workload, 1000)), cluster)["offered_load"] or 0
    if offered < 1.5:
        return []
    return [
        f"{workload.load:g} jobs an hour is {offered:.1f} times what {cluster.gpus} GPUs can do, so the "
        "queue grows without end and this may take long. Lower --load, or end the stream with --jobs"
    ]


def jobs_of(scenario: Scenario, arrivals: int = 0) -> list[TraceJob]:
    """The whole workload. Of an endless one: `arrivals` jobs, and at least up to the last measured."""
    window = scenario.settings.measure
    limit = max(arrivals, window.stop) if window and scenario.workload.endless else None
    return list(islice(scenario.workload, limit))
