"""The allocation that maximises the sum of the jobs' speeds, with the cluster seen as one machine."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from bpfkit.errors import BpfkitError
from bpfkit.sched.allocation import Tune
from bpfkit.sched.capacity import SLACK, Capacity, Grant, Share
from bpfkit.sched.demand import (
    Demand,
    exact_demand,
    fair_demand,
    flexible_demand,
    relative_speed,
    stated_demand,
)
from bpfkit.sched.job import Job
from bpfkit.sched.layout import Layout
from bpfkit.sched.models import Model
from bpfkit.sched.round import Round

# Jobs that are alike: their GPUs and the demands that they can choose from, the fastest first.
JobShape = tuple[int, tuple[Demand, ...]]

_SOLVER_OPTIONS: dict[str, bool | float | str] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    # These two take longer than solving a program this small.
    "presolve": "off",
    "mip_heuristic_run_feasibility_jump": False,
}


class Optimal(Tune):
    """An upper bound, in which a job may use other servers' cores and memory.

    Real jobs cannot. So where jobs stay put, the solution is only what TUNE asks for first.
    """

    joint = True

    def demands(self, jobs: Sequence[Job], layout: Layout, round: Round) -> list[Demand]:
        cluster = round.cluster
        shapes = [
            (job.gpus, (stated_demand(cluster, job),) if job.states_demand else _choices(cluster, job.model))
            for job in jobs
        ]
        solution = _solve(Counter(shapes), sum(layout.cores), sum(layout.memory_gb))
        chosen = {shape: iter(demands) for shape, demands in solution.items()}
        return [next(chosen[shape]) for shape in shapes]

    def settle(self, job: Job, demand: Demand, layout: Layout, round: Round) -> bool:
        if round.stay_put:
            return super().settle(job, demand, layout, round)
        spots = layout.placement.find(job.gpus, exact_demand(round.cluster, 0, 0), layout)
        if spots is None:
            return False
        gpus_on = dict(spots)
        cores = demand.cores * job.gpus
        memory_gb = demand.memory_gb * job.gpus
        shares = []
        others = (at for at in range(len(layout.gpus)) if at not in gpus_on)
        for at in (*gpus_on, *others):
            cores_here = min(cores, max(layout.cores[at], 0))
            memory_here = min(memory_gb, max(layout.memory_gb[at], 0))
            if at in gpus_on or max(cores_here, memory_here) > SLACK:
                shares.append(
                    Share(round.cluster.servers[at].name, gpus_on.get(at, 0), cores_here, memory_here)
                )
                cores -= cores_here
                memory_gb -= memory_here
            if len(shares) >= len(gpus_on) and max(cores, memory_gb) <= 1000 * SLACK:
                layout.give(job, Grant(tuple(shares), demand.speed))
                return True
        return False


@lru_cache(maxsize=1024)
def _choices(cluster: Capacity, model: Model | None) -> tuple[Demand, ...]:
    """List the demands that are no slower than the fair share, and that no other beats in every way."""
    points = [fair_demand(cluster)]
    if model is not None:
        grid = [(c, m) for c in model.cores for m in model.memory_gb]
        for cores, memory_gb in [*grid, (model.best_cores, model.best_memory_gb)]:
            if (speed := relative_speed(cluster, model, cores, memory_gb)) >= 1:
                points.append(flexible_demand(cluster, cores, memory_gb, speed))
    kept: list[Demand] = []
    for point in sorted(points, key=lambda demand: (-demand.speed, demand.cores, demand.memory_gb)):
        if not any(other.cores <= point.cores and other.memory_gb <= point.memory_gb for other in kept):
            kept.append(point)
    return tuple(kept)


def _solve(counts: Counter[JobShape], cores: float, memory_gb: float) -> dict[JobShape, list[Demand]]:
    """Choose a demand for each job of each shape. The program counts jobs per choice, so it stays small."""
    if (
        sum(gpus * choices[0].cores * count for (gpus, choices), count in counts.items()) <= cores
        and sum(gpus * choices[0].memory_gb * count for (gpus, choices), count in counts.items()) <= memory_gb
    ):
        return {shape: [shape[1][0]] * count for shape, count in counts.items()}

    import highspy

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in _SOLVER_OPTIONS.items():
        solver.setOptionValue(option, value)
    for low, high in [(0, cores + SLACK), (0, memory_gb + SLACK), *((n, n) for n in counts.values())]:
        solver.addRow(low, high, 0, [], [])
    columns = [(row, shape, demand) for row, shape in enumerate(counts, start=2) for demand in shape[1]]
    for column, (row, shape, demand) in enumerate(columns):
        uses = [shape[0] * demand.cores, shape[0] * demand.memory_gb, 1]
        solver.addCol(-demand.speed, 0, counts[shape], 3, [0, 1, row], uses)
        solver.changeColIntegrality(column, highspy.HighsVarType.kInteger)
    solver.run()
    status = solver.getModelStatus()
    if status == highspy.HighsModelStatus.kInfeasible:  # Owners asked for more than there is.
        return {shape: [shape[1][-1]] * count for shape, count in counts.items()}
    if status != highspy.HighsModelStatus.kOptimal:
        raise BpfkitError(f"HiGHS found no allocation ({status.name}); try --allocation tune")
    solution: dict[JobShape, list[Demand]] = {shape: [] for shape in counts}
    for (_, shape, demand), jobs in zip(columns, solver.getSolution().col_value, strict=True):
        solution[shape] += [demand] * round(jobs)
    return solution
