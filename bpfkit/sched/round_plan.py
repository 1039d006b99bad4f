"""Plans one round: admit, order, allocate, place. The simulator and the queue both call `plan_round`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, islice
from operator import attrgetter, is_not

from bpfkit.sched.capacity import Capacity, Grant
from bpfkit.sched.demand import can_ever_run
from bpfkit.sched.job import Job
from bpfkit.sched.layout import Layout
from bpfkit.sched.plugins import explain
from bpfkit.sched.round import Round
from bpfkit.sched.rules import Rules

# A job that has once waited this long goes ahead of all that have not.
STARVED_S = 1000 * 3600.0
# A plan keeps a copy of its layout after this many jobs, from which the next plan can go on.
SNAPSHOT_EVERY = 8

# Where one job cannot be placed, no other of the same shape can.
shape_of = attrgetter("gpus", "split", "model", "cores_per_gpu", "memory_gb_per_gpu")


@dataclass(slots=True)
class RoundPlan:
    layout: Layout
    # How the layout came about: the jobs that were placed, in turn, and copies of it along the way.
    placed: Sequence[Job] = ()
    snapshots: list[Layout] = field(default_factory=list)

    @property
    def grants(self) -> Mapping[Job, Grant]:
        """Every job that is to run. A running job that is missing is preempted."""
        return self.layout.grants

    @property
    def started_empty(self) -> bool:
        return bool(self.snapshots) and not self.snapshots[0].grants


def plan_round(
    jobs: Sequence[Job],
    cluster: Capacity,
    rules: Rules,
    now: float,
    *,
    preempt: bool = True,
    previous: RoundPlan | None = None,
) -> RoundPlan:
    """Decide who runs where. `jobs` are all the unfinished ones in order of arrival, and none is changed.

    With `preempt` false, as within a round, running jobs keep all they have and only free GPUs are filled.
    `previous`, the last plan for this cluster and these rules, saves time and never changes the answer.
    """
    try:
        round = Round(now, cluster, rules.stay_put, rules.allocation.speeds_up)
        return _plan(jobs, rules, round, preempt, previous)
    except Exception as error:
        if rules.plugins:
            raise explain(error, rules.plugins) from error
        raise


def _plan(
    jobs: Sequence[Job], rules: Rules, round: Round, preempt: bool, previous: RoundPlan | None
) -> RoundPlan:
    base = _with_untouchable_jobs(jobs, rules, round.cluster, preempt)
    if not base.open:
        return RoundPlan(base)
    line = _line_up(jobs, rules, round)
    if base.grants:
        line = [job for job in line if job not in base.grants]
    if not rules.stay_put:
        return _place(_select(line, base, rules), base, rules, round, previous)
    while True:
        selected = _select(line, base, rules)
        layout = base.copy()
        for job in selected:
            if job.grant is not None:
                layout.give(job, job.grant)
        plan = _place([job for job in selected if job.grant is None], layout, rules, round, None)
        stuck = next((job for job in selected if job not in plan.grants), None)
        if stuck is None:
            return plan
        # It lacks cores or memory. Plan again, so that no GPU idles and nobody is preempted for its sake.
        line = _without(stuck, line, blocks=not rules.backfill and can_ever_run(round.cluster, stuck))


def _with_untouchable_jobs(jobs: Sequence[Job], rules: Rules, cluster: Capacity, preempt: bool) -> Layout:
    """Start a layout with the running jobs that this round may not move."""
    layout = Layout(cluster, rules.placement)
    for job in jobs:
        if job.grant is not None and (
            not (preempt and job.preemptible)
            or (rules.stay_put and any(share.server not in cluster.index for share in job.grant.shares))
        ):
            layout.give(job, job.grant)
    if rules.stay_put:
        layout.fixed = frozenset(layout.grants)
    return layout


def _line_up(jobs: Sequence[Job], rules: Rules, round: Round) -> list[Job]:
    """Sort the admitted jobs: by priority, then the starved ones first, then by the policy's order."""
    line = rules.order.sort(rules.admission.admit(jobs, round), round)
    if not rules.order.steady and jobs and round.now - jobs[0].arrival_s > STARVED_S:
        line.sort(key=lambda job: not job.has_waited(STARVED_S, round.now))
    priority = attrgetter("priority")
    if any(map(priority, line)):
        line.sort(key=priority, reverse=True)
    return line


def _select(line: Sequence[Job], layout: Layout, rules: Rules) -> list[Job]:
    """Choose the jobs that get GPUs, by count alone."""
    free = sum(layout.gpus[server] for server in layout.open)
    selected = []
    for job in line:
        if job.gpus <= free:
            selected.append(job)
            free -= job.gpus
        elif not free or (not rules.backfill and can_ever_run(layout.cluster, job)):
            break
    return selected


def _place(
    jobs: list[Job], layout: Layout, rules: Rules, round: Round, previous: RoundPlan | None
) -> RoundPlan:
    """Settle the jobs in turn. Where the previous plan began with the same jobs, go on from there."""
    if rules.order.pack_largest_first and not rules.stay_put:
        jobs.sort(key=attrgetter("gpus"), reverse=True)
    snapshots = [layout]
    if previous is not None and previous.started_empty and not layout.grants:
        if previous.placed == jobs:
            return previous
        if not rules.allocation.joint:
            snapshots = previous.snapshots[: _common_start(jobs, previous.placed) // SNAPSHOT_EVERY + 1]
    layout = snapshots[-1]
    rest = jobs[(len(snapshots) - 1) * SNAPSHOT_EVERY :]
    wishes = zip(rest, rules.allocation.demands(rest, layout, round), strict=True)
    settle = rules.allocation.settle
    while batch := list(islice(wishes, SNAPSHOT_EVERY)):
        layout = layout.copy()
        for job, demand in batch:
            settle(job, demand, layout, round)
        if len(batch) == SNAPSHOT_EVERY:
            snapshots.append(layout)
    return RoundPlan(layout, jobs, snapshots)


def _common_start(these: Sequence[Job], those: Sequence[Job]) -> int:
    """Count the jobs with which both lists begin. It runs every round, so the loop is left to itertools."""
    return next(compress(count(), map(is_not, these, those)), min(len(these), len(those)))


def _without(stuck: Job, line: list[Job], *, blocks: bool) -> list[Job]:
    """Take a job that could not be placed out of the line, with those behind it that cannot start either."""
    position = line.index(stuck)
    behind = line[position + 1 :]
    return line[:position] + [
        job for job in behind if job.grant is not None or not (blocks or shape_of(job) == shape_of(stuck))
    ]
