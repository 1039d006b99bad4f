"""Stage 3: how many cores and how much memory each selected job gets."""

from collections.abc import Sequence

from bpfkit.sched.demand import Demand, best_demand, fair_demand, least_demand
from bpfkit.sched.job import Job
from bpfkit.sched.layout import Layout
from bpfkit.sched.round import Round


class Allocation:
    """Decides each selected job's cores and memory.

    Its answers may depend on the jobs and the layout, but not on the time: earlier ones are used again.
    """

    # Whether a job can end up faster than at its fair share.
    speeds_up = True
    # Whether a job's demand depends on the other jobs, so that `demands` must see them all.
    joint = False

    def demands(self, jobs: Sequence[Job], layout: Layout, round: Round) -> list[Demand]:
        """Say what to ask for on behalf of each job that is about to be placed."""
        cluster = round.cluster
        return [best_demand(cluster, job) for job in jobs]

    def settle(self, job: Job, demand: Demand, layout: Layout, round: Round) -> bool:
        """Put one job into the layout. False if it has to sit this round out."""
        return layout.place(job, demand)


class Fair(Allocation):
    """Cores and memory in proportion to GPUs."""

    speeds_up = False

    def demands(self, jobs: Sequence[Job], layout: Layout, round: Round) -> list[Demand]:
        cluster = round.cluster
        return [least_demand(cluster, job) for job in jobs]


class Greedy(Allocation):
    """All that a job wants or nothing, which can leave GPUs idle."""


class Tune(Allocation):
    """What a job wants while there is room. Then jobs are cut back, but never below their fair share."""

    def settle(self, job: Job, demand: Demand, layout: Layout, round: Round) -> bool:
        # What is lent to a job that cannot be restarted could never be taken back.
        may_borrow = job.preemptible or not round.stay_put
        if (may_borrow or not demand.above_share) and layout.place(job, demand):
            return True
        if demand.above_share:
            demand = fair_demand(round.cluster, cut_back=True)
            if layout.place(job, demand):
                return True
        for server, gpus in _targets(job.gpus, layout):
            _make_room(server, gpus, demand, layout)
        if layout.place(job, demand):
            return True
        # The targets hold jobs that cannot be cut back, so try every other server.
        for server in list(layout.open):
            _make_room(server, min(job.gpus, layout.gpus[server]), demand, layout)
            if layout.place(job, demand):
                return True
        return False


def _targets(gpus: int, layout: Layout) -> list[tuple[int, int]]:
    """Choose the servers on which to make room, and for how many GPUs."""
    if gpus > 1:
        for server in layout.open:
            if layout.gpus[server] >= gpus:
                return [(server, gpus)]
    targets = []
    for server in sorted(layout.open, key=layout.gpus.__getitem__):
        targets.append((server, min(gpus, layout.gpus[server])))
        gpus -= layout.gpus[server]
        if gpus <= 0:
            break
    return targets


def _make_room(server: int, gpus: int, demand: Demand, layout: Layout) -> None:
    """Cut a server's jobs back until `gpus` more fit there. Unsplit jobs go first, the best fed ahead."""

    def cut_first(job: Job) -> tuple[int, float, float]:
        shares = layout.grants[job].shares
        _, held, cores, memory_gb = shares[0]
        return len(shares), -cores / held, -memory_gb / held

    for resident in sorted(layout.residents[server], key=cut_first):
        if layout.room(server, demand) >= gpus:
            return
        layout.cut_back(resident)
