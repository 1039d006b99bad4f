"""What a user asked of `sim`: checked, and turned into scenarios."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path

from bpfkit.common.format import counted
from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import JobTrace
from bpfkit.sched.models import Model
from bpfkit.sched.readers import ReadOptions, read_trace
from bpfkit.sched.readers.sensitivity import known_models
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.sim.metrics import describe
from bpfkit.sched.sim.scenario import RuleChanges, Scenario
from bpfkit.sched.sim.simulation import SimSettings
from bpfkit.sched.sim.workload import DEFAULT_MIX, Workload

TIME_UNITS_S = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}
_DEFAULT_LOAD = 9.0
_STATIC_JOBS = 100
MOST_GENERATED_JOBS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class SimRequest:
    """What to simulate. The fields are the command's options."""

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

    @property
    def input_files(self) -> list[Path]:
        named = filter(None, (self.trace, self.cluster, *self.sensitivity))
        return [Path(name) for name in named]

    def prepare(self) -> tuple[list[Scenario], JobTrace]:
        """Make a scenario for each load, policy and allocation. The trace holds the notes for the user."""
        self._check()
        models = known_models(self.sensitivity)
        trace = self._read_trace(models)
        workload = self._workload(trace)
        cluster = read_cluster(self.cluster or ("32x4" if self.rules == "blox" else "16x8"))
        if self._compares_allocations_in_vain(workload, trace):
            trace.notes.append(
                "no job has a model, so every allocation is as fast as fair; --models mix deals some"
            )
        if workload.endless:
            heaviest = replace(workload, load=max(self.loads, default=_DEFAULT_LOAD))
            trace.notes += _overload_notes(heaviest, cluster)
        overrides = RuleChanges(
            admission=self.admission, placement=self.placement, backfill=self.backfill, round_s=self.round_s
        )
        settings = self._settings(workload)
        combinations = dict.fromkeys(product(self.loads or [workload.load], self.policies, self.allocations))
        scenarios = [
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
            for load, policy, allocation in combinations
        ]
        return scenarios, trace

    def _read_trace(self, models: Mapping[str, Model]) -> JobTrace:
        if self.trace is None:
            return JobTrace()
        keep_models = self.models in (None, "trace") and not self.mix
        time_unit_s = TIME_UNITS_S[self.time_unit] if self.time_unit else None
        return read_trace(self.trace, ReadOptions(models, keep_models, time_unit_s), self.trace_format)

    def _compares_allocations_in_vain(self, workload: Workload, trace: JobTrace) -> bool:
        has_models = self.trace is None or bool(workload.mix) or any(job.model for job in trace.jobs)
        return not has_models and any(allocation != "fair" for allocation in self.allocations)

    def _settings(self, workload: Workload) -> SimSettings:
        measure = self.measure
        if not measure and workload.endless:
            # The steady state, as each simulator's authors measure it.
            measure = range(3000, 4001) if self.rules == "blox" else range(4000, 5000)
        return SimSettings(
            measure, self.prioritise_measured, self.start_cost_s, self.preemption_cost_s, self.first_round_s
        )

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
        if self.static and self.loads:
            raise InputError("--static and --load both set the arrivals; give one")
        if self.trace and (self.multi_gpu or self.durations):
            raise InputError("--multi-gpu and --durations shape generated jobs; leave out --trace")
        if not self.trace and (self.trace_format or self.time_unit or self.models):
            raise InputError("--format, --time-unit and --models need a --trace")
        if self.mix and self.models in ("trace", "none"):
            raise InputError(f"--mix deals models, so it cannot go with --models {self.models}")
        if self.mix and (len(self.mix) != 3 or not any(self.mix)):
            raise InputError("--mix is three shares, for image, language and speech, as in 20,70,10")
        generated = min(filter(None, (self.jobs, self.measure.stop if self.measure else 0)), default=0)
        if not self.trace and generated > MOST_GENERATED_JOBS:
            raise InputError(
                f"that takes {generated:,} jobs, and sim generates at most {MOST_GENERATED_JOBS:,}"
            )
        if 0 in self.loads:
            raise InputError("--load is in jobs an hour, and must be above 0")
        if self.prioritise_measured and not self.measure and (self.trace or self.jobs or self.static):
            raise InputError("--prioritise-measured needs --measure")


def _overload_notes(workload: Workload, cluster: Capacity) -> list[str]:
    """Warn of an endless stream that no allocation can keep up with, as it takes very long to simulate."""
    offered = describe(list(islice(workload, 1000)), cluster)["offered_load"] or 0
    if offered < 1.5:
        return []
    return [
        f"{workload.load:g} jobs an hour is {offered:.1f} times what {counted(cluster.gpus, 'GPU')} "
        "can do, so the queue grows without end and this may take long. "
        "Lower --load, or end the stream with --jobs"
    ]
