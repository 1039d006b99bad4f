"""What a policy may know about the round that is being planned."""

import math
from dataclasses import dataclass

from bpfkit.sched.capacity import Capacity
from bpfkit.sched.demand import Demand, best_demand, demand_at
from bpfkit.sched.job import Job


@dataclass(frozen=True, slots=True)
class Round:
    now: float
    cluster: Capacity
    # Whether running jobs keep their servers, and whether the allocation can make a job faster.
    stay_put: bool = False
    speeds_up: bool = False

    def remaining_s(self, job: Job) -> float:
        """Give the time that the job still needs, at the speed that it can expect. Infinite if unknown."""
        if job.steps is None:
            return math.inf
        at_fair_share = job.step_s * max(job.steps - job.steps_done, 0)
        if not self.speeds_up or (job.grant is not None and job.grant.cut_back):
            return at_fair_share
        return at_fair_share / best_demand(self.cluster, job).speed

    def demand(self, job: Job, cores: float, memory_gb: float) -> Demand:
        """Make a request for this much with each GPU, at the speed that the job's model then has."""
        return demand_at(self.cluster, job, cores, memory_gb)

    def fractions(self, job: Job) -> tuple[float, float, float]:
        """Give the fractions of the cluster's GPUs, cores and memory that the job needs at its fastest."""
        cluster = self.cluster
        demand = best_demand(cluster, job)
        return (
            job.gpus / cluster.gpus,
            demand.cores * job.gpus / cluster.cores,
            demand.memory_gb * job.gpus / cluster.memory_gb,
        )
