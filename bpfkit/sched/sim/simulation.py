"""The simulated clock: jobs arrive, `plan_round` decides, and the jobs that run make progress."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from operator import attrgetter

from bpfkit.errors import BpfkitError
from bpfkit.sched.capacity import Capacity, Grant
from bpfkit.sched.demand import can_ever_run
from bpfkit.sched.job import Job
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import MODELS, Model
from bpfkit.sched.round_plan import RoundPlan, plan_round
from bpfkit.sched.rules import Rules
from bpfkit.sched.sim.history import ClusterSample, FinishedJob, SimHistory
from bpfkit.sched.sim.shortlist import NumberedJob, Shortlist

STATIC_GAP_BELOW_S = 0.0015  # The jobs of a static workload arrive a millisecond apart.
_INSTANT_S = 1e-6  # Moments this close are the same moment.
_CRUMB = 1e-12  # This fraction of a job's work is rounding error.
_MOST_IDLE_ROUNDS = 20_000


@dataclass(frozen=True)
class SimSettings:
    # The ids of the jobs to measure. The simulation ends when they have finished. None is every job.
    measure: range | None = None
    prioritise_measured: bool = False
    # Seconds on its GPUs without progress each time that a job starts, and further ones if it was preempted.
    start_cost_s: float = 0.0
    preemption_cost_s: float = 0.0
    # When the first round starts. None is 0, or 1 s for a static workload.
    first_round_s: float | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class _SimulatedJob(NumberedJob):
    source: TraceJob
    first_start_s: float = math.inf
    # When it is done with starting up, and the steps that it then does in a whole round.
    ready_s: float = 0.0
    steps_per_round: float = 0.0
    finishes_at_step: float = 0.0


def simulate(
    workload: Iterable[TraceJob],
    cluster: Capacity,
    rules: Rules,
    settings: SimSettings | None = None,
    models: Mapping[str, Model] = MODELS,
) -> SimHistory:
    """Run a workload, given in order of arrival. It may be endless if `settings` names what to measure."""
    return Simulation(workload, cluster, rules, settings or SimSettings(), models).run()


class Simulation:
    def __init__(
        self,
        workload: Iterable[TraceJob],
        cluster: Capacity,
        rules: Rules,
        settings: SimSettings,
        models: Mapping[str, Model] = MODELS,
    ) -> None:
        self.cluster = cluster
        self.rules = rules
        self.settings = settings
        self.models = models
        self.history = SimHistory()
        arrivals = iter(workload)
        head = list(islice(arrivals, 2000))
        self.first_round_s = (
            _first_round_s(head, rules) if settings.first_round_s is None else settings.first_round_s
        )
        self.arrivals = chain(head, arrivals)
        self.next_arrival = next(self.arrivals, None)
        self.now = self.first_round_s
        self.jobs: dict[_SimulatedJob, None] = {}  # The unfinished ones, in order of arrival.
        self.shortlist = Shortlist[_SimulatedJob](cluster, rules) if Shortlist.suits(rules) else None
        self.running: dict[Job, _SimulatedJob] = {}
        self.starting: set[_SimulatedJob] = set()
        self.gpus_wanted = 0
        self.plan: RoundPlan | None = None
        # Whether nothing has happened since the last plan that was free to preempt.
        self.settled = False

    def run(self, after_round: Callable[[SimHistory], None] = lambda history: None) -> SimHistory:
        idle_rounds = 0
        while True:
            self._take_arrivals()
            if self._is_over():
                self.history.timeline.append(ClusterSample(self.now, 0, 0, 0, 0, 0, 0))
                self.history.outcomes.sort()
                return self.history
            self.decide()
            idle_rounds = idle_rounds + 1 if self.jobs and not self.running else 0
            if idle_rounds > _MOST_IDLE_ROUNDS:
                oldest = next(iter(self.jobs))
                raise BpfkitError(f"job {oldest.id} never starts on an idle cluster; check your policy")
            self._advance(self._next_decision_s())
            after_round(self.history)

    def decide(self) -> None:
        if self._plan_stands():
            return
        at_boundary = self._boundary_from(self.now) <= self.now + _INSTANT_S
        plan = plan_round(
            self._contenders(), self.cluster, self.rules, self.now, preempt=at_boundary, previous=self.plan
        )
        if plan is not self.plan:
            self._carry_out(plan.grants)
        self.plan = plan
        self.settled = at_boundary
        free = plan.layout
        cluster = self.cluster
        used = (
            cluster.gpus - sum(free.gpus),
            cluster.cores - sum(free.cores),
            cluster.memory_gb - sum(free.memory_gb),
        )
        sample = ClusterSample(self.now, len(self.jobs), len(self.running), self.gpus_wanted, *used)
        if not self.history.timeline or sample[1:] != self.history.timeline[-1][1:]:
            self.history.timeline.append(sample)

    def _contenders(self) -> list[_SimulatedJob]:
        """List the jobs that the next plan could give GPUs, in order of arrival."""
        if self.shortlist is None:
            return list(self.jobs)
        return sorted([*self.running.values(), *self.shortlist.jobs(self.now)], key=attrgetter("number"))

    def _plan_stands(self) -> bool:
        return self.settled and self.rules.order.steady and not self.rules.plugins

    def _is_over(self) -> bool:
        if self.next_arrival is None and not self.jobs:
            return True
        window = self.settings.measure
        history = self.history
        return window is not None and len(history.outcomes) + len(history.too_large) == len(window)

    def _take_arrivals(self) -> None:
        while self.next_arrival is not None and self.next_arrival.arrival_s <= self.now + _INSTANT_S:
            job = self._job(self.next_arrival)
            if can_ever_run(self.cluster, job):
                self.jobs[job] = None
                if self.shortlist:
                    self.shortlist.add(job, self.now)
                self.gpus_wanted += job.gpus
            elif self._is_measured(job.id):
                self.history.too_large.append(job.id)
            self.history.arrivals += 1
            self.next_arrival = next(self.arrivals, None)
            self.settled = False

    def _job(self, source: TraceJob) -> _SimulatedJob:
        steps = source.duration_s if source.iterations is None else source.iterations
        return _SimulatedJob(
            source.job_id,
            source.arrival_s,
            source.gpus,
            steps,
            source.iter_time_s or 1.0,
            model=self.models[source.model] if source.model else None,
            cores_per_gpu=source.cores_per_gpu,
            memory_gb_per_gpu=source.mem_gb_per_gpu,
            preemptible=source.preemptible,
            priority=self.settings.prioritise_measured and self._is_measured(source.job_id),
            user=source.user,
            source=source,
            number=self.history.arrivals,
            finishes_at_step=steps * (1 - _CRUMB),
        )

    def _is_measured(self, job_id: int) -> bool:
        return self.settings.measure is None or job_id in self.settings.measure

    def _carry_out(self, grants: Mapping[Job, Grant]) -> None:
        for preempted in map(self.running.pop, self.running.keys() - grants.keys()):
            preempted.stop(self.now)
            if self.shortlist:
                self.shortlist.add(preempted, self.now)
        for job, grant in grants.items():
            if job.grant is not grant:
                assert isinstance(job, _SimulatedJob)
                self._give(job, grant)

    def _give(self, job: _SimulatedJob, grant: Grant) -> None:
        held = job.grant
        if held is not None and (not self.rules.stay_put or held.shares == grant.shares):
            job.grant = grant
            if grant.speed == held.speed:
                return
        else:
            if held is not None:  # A job that stays put has to restart to get other cores or memory.
                job.stop(self.now)
            elif self.shortlist:
                self.shortlist.remove(job)
            job.start(grant, self.now)
            job.first_start_s = min(job.first_start_s, self.now)
            self.running[job] = job
            if cost_s := self.settings.start_cost_s + (self.settings.preemption_cost_s if job.spells else 0):
                # Safe until it has done some work, or a cost above the round's length would stall every job.
                job.ready_s = self.now + cost_s
                job.preemptible = False
                self.starting.add(job)
        job.steps_per_round = self._steps_in(self.rules.round_s, job)

    def _steps_in(self, seconds: float, job: _SimulatedJob) -> float:
        assert job.grant is not None
        steps = max(seconds, 0) / (job.step_s / job.grant.speed)
        whole = self.rules.whole_steps and job.source.iterations is not None and steps >= 1
        return math.floor(steps) if whole else steps

    def _boundary_from(self, time_s: float) -> float:
        rounds = math.ceil((time_s - _INSTANT_S - self.first_round_s) / self.rules.round_s)
        return self.first_round_s + rounds * self.rules.round_s

    def _next_decision_s(self) -> float:
        boundary = self._boundary_from(self.now + 4 * _INSTANT_S)
        arrival = math.inf if self.next_arrival is None else self.next_arrival.arrival_s
        if not self.rules.at_once:
            return boundary if self.jobs else max(boundary, self._boundary_from(arrival))
        finish = min(map(self._finish_s, self.running.values()), default=math.inf)
        nothing_to_decide = len(self.jobs) == len(self.running) or (self._plan_stands() and not self.starting)
        return min(arrival, finish, math.inf if nothing_to_decide else boundary)

    def _finish_s(self, job: _SimulatedJob) -> float:
        steps_left = (job.steps or 0) - job.steps_done
        return max(self.now, job.ready_s) + steps_left / job.steps_per_round * self.rules.round_s

    def _advance(self, until: float) -> None:
        finished = []
        if self.rules.at_once or self.starting:
            for job in self.running.values():
                ends_now = self.rules.at_once and self._finish_s(job) <= until + _INSTANT_S
                job.steps_done += self._steps_in(until - max(self.now, job.ready_s), job)
                if ends_now or (job.steps_done >= job.finishes_at_step and job.ready_s <= until):
                    finished.append(job)
            for job in [job for job in self.starting if job.ready_s < until - _INSTANT_S]:
                job.preemptible = job.source.preemptible
                self.settled = False
                self.starting.remove(job)
        else:
            for job in self.running.values():
                job.steps_done += job.steps_per_round
                if job.steps_done >= job.finishes_at_step:
                    finished.append(job)
        self.now = until
        for job in finished:
            self._finish(job)

    def _finish(self, job: _SimulatedJob) -> None:
        del self.jobs[job]
        del self.running[job]
        self.starting.discard(job)
        self.gpus_wanted -= job.gpus
        self.settled = False
        if self._is_measured(job.id):
            source = job.source
            times = (job.arrival_s, job.first_start_s, self.now)
            self.history.outcomes.append(
                FinishedJob(
                    job.id, *times, job.gpus, source.duration_s, len(job.spells), source.model, source.name
                )
            )


def _first_round_s(head: list[TraceJob], rules: Rules) -> float:
    """Choose when the first round starts: a second late for a static workload, so that it sees all jobs."""
    spread = bool(head) and head[0].arrival_s < head[-1].arrival_s
    static = (
        spread
        and head[0].arrival_s < 1
        and all(b.arrival_s - a.arrival_s < STATIC_GAP_BELOW_S for a, b in pairwise(head))
    )
    return 1.0 if static and not rules.at_once else 0.0
