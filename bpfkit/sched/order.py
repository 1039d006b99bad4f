"""Stage 2: who is served first."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from bpfkit.sched.job import Job
from bpfkit.sched.round import Round


class Order:
    """Lines the jobs up. Define `key`: the lowest is served first, and ties go to the earlier arrival."""

    # The order of two jobs never changes, so nobody starves and a round without news needs no plan.
    steady = False
    # A job's key stays the same while it waits, so a simulation need not sort the whole queue each round.
    keeps_waiting_order = False
    # On an empty cluster, the jobs that were selected are placed largest first.
    pack_largest_first = False

    def key(self, job: Job, round: Round) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method key(self, job, round)")

    def sort(self, jobs: Sequence[Job], round: Round) -> list[Job]:
        """Sort jobs that come in order of arrival. Override this when a job's place depends on the others."""
        key = self.key
        return sorted(jobs, key=lambda job: key(job, round))


class Fifo(Order):
    steady = True
    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        return job.arrival_s

    def sort(self, jobs: Sequence[Job], round: Round) -> list[Job]:
        return sorted(jobs, key=attrgetter("arrival_s"))


class LeastAttainedService(Order):
    keeps_waiting_order = True
    pack_largest_first = True

    def key(self, job: Job, round: Round) -> float:
        return job.attained_s(round.now) * job.gpus


class LeastAttainedTime(Order):
    """Blox's LAS, which does not count GPUs."""

    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        return job.attained_s(round.now)


class ShortestRemainingTime(Order):
    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        return round.remaining_s(job)


class ShortestRemainingService(Order):
    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        return math.inf if job.steps is None else job.step_s * max(job.steps - job.steps_done, 0) * job.gpus


class FinishTimeFairness(Order):
    def key(self, job: Job, round: Round) -> float:
        return -_slowdown(job, round)


class BestTreatedFirst(Order):
    """Finish-time fairness as Synergy's simulator sorts it."""

    def key(self, job: Job, round: Round) -> float:
        return _slowdown(job, round)


class DominantResource(Order):
    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        return max(round.fractions(job))


class Tetris(Order):
    keeps_waiting_order = True

    def key(self, job: Job, round: Round) -> float:
        gpus, cores, memory = round.fractions(job)
        return round.remaining_s(job) * (gpus + cores + memory)


class Tiresias(Order):
    """Queues by attained GPU-seconds. A job that reaches a threshold joins the tail of the next queue."""

    thresholds: Sequence[float] = (3250, 7200)
    # A demoted job that has waited this many times its run time starts afresh in the top queue.
    patience = math.inf
    keeps_waiting_order = True  # As long as the patience is endless.

    def key(self, job: Job, round: Round) -> tuple[int, float]:
        """Give the job's queue, and the time at which it joined it."""
        queue = 0
        joined = stopped = job.arrival_s
        ran = 0.0
        latest_start = round.now if job.grant is None else job.started_s
        for start, end in [*job.spells, (latest_start, round.now)]:
            if queue and start - stopped >= self.patience * ran:
                queue = 0
                joined = stopped + self.patience * ran
                ran = 0.0
            reached = bisect_right(self.thresholds, (ran + end - start) * job.gpus)
            if reached > queue:
                queue = reached
                joined = start + self.thresholds[reached - 1] / job.gpus - ran
            if queue == len(self.thresholds) and self.patience == math.inf:
                break
            ran = ran + end - start
            stopped = end
        return queue, joined


def _slowdown(job: Job, round: Round) -> float:
    """Divide the job's completion time, if it ran from now on, by its duration.

    Where the duration is unknown, divide its age by the time that it has run.
    """
    age = round.now - job.arrival_s
    if duration := job.duration_s:
        return (age + round.remaining_s(job)) / duration
    attained = job.attained_s(round.now)
    return age / attained if attained else math.inf


ORDERS: dict[str, type[Order]] = {
    "fifo": Fifo,
    "las": LeastAttainedService,
    "las-blox": LeastAttainedTime,
    "srtf": ShortestRemainingTime,
    "srsf": ShortestRemainingService,
    "ftf": FinishTimeFairness,
    "ftf-synergy": BestTreatedFirst,
    "drf": DominantResource,
    "tetris": Tetris,
    "tiresias": Tiresias,
}
