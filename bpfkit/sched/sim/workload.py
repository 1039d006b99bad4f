"""Seeded workloads, drawn as Synergy draws them: seed 42 at 9 jobs an hour is the workload of its paper."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle
from random import Random

from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import FAMILIES, Model

# The ranges of log10(minutes) for most jobs, and for the long ones.
DURATIONS = {"long": ((1.5, 3.0), (3.0, 4.0)), "short": ((1.5, 2.5), (2.5, 2.7))}
_SHARE_NOT_LONG = 0.8
_GPU_COUNTS = (1, 2, 4, 8)
_GPU_WEIGHTS = (0.70, 0.10, 0.15, 0.05)
_STATIC_GAP_S = 0.001
DEFAULT_MIX = (20.0, 70.0, 10.0)


@dataclass(frozen=True)
class Workload:
    """A trace, or else generated jobs. Each pass over it gives the same jobs, in order of arrival."""

    trace: Sequence[TraceJob] | None = None
    # How many jobs. None is all of a trace, or an endless stream.
    jobs: int | None = None
    # Poisson arrivals, in jobs an hour. None keeps a trace's own.
    load: float | None = None
    # All jobs are there from the start.
    static: bool = False
    # The shares of image, language and speech models. None keeps a trace's own models.
    mix: tuple[float, ...] | None = None
    multi_gpu: bool = False
    durations: str = "long"
    seed: int = 42

    @property
    def endless(self) -> bool:
        return self.trace is None and self.jobs is None

    def __iter__(self) -> Iterator[TraceJob]:
        jobs = self._generate() if self.trace is None else self._replay(self.trace)
        arrivals = self._arrivals()
        for number, job in enumerate(jobs):
            if number == self.jobs:
                return
            yield job._replace(arrival_s=next(arrivals)) if self.static or self.load else job

    def _replay(self, trace: Sequence[TraceJob]) -> Iterator[TraceJob]:
        if self.mix is None:
            return iter(trace)
        return (job._replace(model=model.name) for job, model in zip(trace, _deal(self.mix), strict=False))

    def _generate(self) -> Iterator[TraceJob]:
        # Separate streams, so that another load or --multi-gpu leaves the durations as they were.
        lengths, sizes = Random(self.seed), Random(f"gpus {self.seed}")
        usual, long = DURATIONS[self.durations]
        for number, model in enumerate(_deal(self.mix or DEFAULT_MIX)):
            exponents = usual if lengths.random() < _SHARE_NOT_LONG else long
            minutes = 10 ** lengths.uniform(*exponents)
            gpus = sizes.choices(_GPU_COUNTS, _GPU_WEIGHTS)[0] if self.multi_gpu else 1
            iter_time_s = model.iter_time_s or 1.0
            iterations = int(60 * minutes / iter_time_s)
            yield TraceJob(number, 0.0, gpus, iterations * iter_time_s, model.name, iterations, iter_time_s)

    def _arrivals(self) -> Iterator[float]:
        if self.static or not self.load:
            yield from (round(number * _STATIC_GAP_S, 3) for number in count())
            return
        random = Random(self.seed)
        now = 0.0
        while True:
            now += math.ceil(3600 * -math.log(1 - random.random()) / self.load)
            # Synergy makes such a draw here, so this keeps a seed's arrivals equal to its.
            random.randrange(10)
            yield now


def _deal(mix: Sequence[float]) -> Iterator[Model]:
    """Deal models to jobs. Each takes the next model of the family that is furthest below its share."""
    rotations = [cycle(family) for family in FAMILIES.values()]
    shares = [share / sum(mix) for share in mix]
    dealt = [0] * len(mix)
    wanted = [family for family, share in enumerate(mix) if share]
    family = wanted[0]
    for jobs in count(1):
        dealt[family] += 1
        yield next(rotations[family])
        family = max(wanted, key=lambda each: shares[each] - dealt[each] / jobs)
