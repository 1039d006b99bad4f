"""Of a long queue, the few waiting jobs that could start in the next round.

A plan that sees only these and the running jobs is the same as one that sees all. So a round costs the same
however many jobs wait, and an overloaded cluster is simulated in linear time.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from bpfkit.sched.admission import AcceptAll, ByLoad
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job import Job
from bpfkit.sched.round import Round
from bpfkit.sched.round_plan import STARVED_S, shape_of
from bpfkit.sched.rules import Rules


@dataclass(eq=False, slots=True, kw_only=True)
class NumberedJob(Job):
    number: int  # In the order of arrival, which breaks ties.


JobT = TypeVar("JobT", bound=NumberedJob)
# What a job is sorted by, then its number, and last the job itself, which is never compared.
_Place = tuple[Any, ...]


@dataclass
class _Line:
    """Waiting jobs that are so alike that none can start unless all before it do."""

    depth: int  # One more than can ever start at once, since a job that does not fit may block others.
    front: list[_Place] = field(default_factory=list)  # The first `depth`, sorted.
    rest: list[_Place] = field(default_factory=list)  # A heap, which may hold places that jobs have left.


class Shortlist(Generic[JobT]):
    def __init__(self, cluster: Capacity, rules: Rules) -> None:
        self._cluster = cluster
        self._rules = rules
        self._lines: dict[Hashable, _Line] = {}
        self._places: dict[JobT, _Place] = {}
        # A heap of the places that jobs will lose by starving, each after the time at which its wait began.
        self._may_starve: list[tuple[float, _Place]] = []

    @staticmethod
    def suits(rules: Rules) -> bool:
        """Tell whether it is known which jobs these rules would look at."""
        if rules.plugins:
            return False
        is_open = isinstance(rules.admission, AcceptAll)
        return isinstance(rules.admission, ByLoad) or (is_open and rules.order.keeps_waiting_order)

    def add(self, job: JobT, now: float) -> None:
        """Take a job that has arrived or been preempted."""
        rules = self._rules
        if isinstance(rules.admission, ByLoad):
            self._enter(job, (job.number, job))
            return
        starved = not rules.order.steady and job.has_waited(STARVED_S, now)
        key = rules.order.key(job, Round(now, self._cluster, rules.stay_put, rules.allocation.speeds_up))
        place = (-job.priority, not starved, key, job.number, job)
        self._enter(job, place)
        if not rules.order.steady and not starved:
            heapq.heappush(self._may_starve, (job.waiting_since_s, place))

    def remove(self, job: JobT) -> None:
        """Let a job go that has started."""
        line, place = self._line_of(job), self._places.pop(job)
        if place <= line.front[-1]:
            del line.front[bisect_left(line.front, place)]
        while line.rest and len(line.front) < line.depth:
            following = heapq.heappop(line.rest)
            if self._is_held(following):
                line.front.append(following)
        if not line.front:
            del self._lines[self._kind_of(job)]

    def jobs(self, now: float) -> list[JobT]:
        while self._may_starve and now - self._may_starve[0][0] > STARVED_S:
            _, place = heapq.heappop(self._may_starve)
            if self._is_held(place):
                self.remove(place[-1])
                self.add(place[-1], now)
        return [place[-1] for line in self._lines.values() for place in line.front]

    def _enter(self, job: JobT, place: _Place) -> None:
        self._places[job] = place
        line = self._line_of(job)
        insort(line.front, place)
        if len(line.front) > line.depth:
            heapq.heappush(line.rest, line.front.pop())

    def _is_held(self, place: _Place) -> bool:
        return self._places.get(place[-1]) is place

    def _kind_of(self, job: JobT) -> Hashable:
        if isinstance(self._rules.admission, ByLoad):
            return None  # It lets the oldest in, whatever they are like.
        return shape_of(job) if self._rules.stay_put else job.gpus

    def _line_of(self, job: JobT) -> _Line:
        kind, admission, gpus = self._kind_of(job), self._rules.admission, self._cluster.gpus
        if kind not in self._lines:
            most = admission.limit * gpus if isinstance(admission, ByLoad) else gpus / job.gpus
            self._lines[kind] = _Line(depth=int(most) + 1)
        return self._lines[kind]
