"""Draws a job from a seed. It sleeps for its compute, so ranks that share a core do not slow each other."""

import math
import random
from typing import NamedTuple

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")
KINDS = ("blocking", "overlapped", "pipeline", "ring")
SIZES = (10e3, 10e6)
WIRE_MS = (40, 120, 360)  # What a job's bytes take at each of its three rates, roughly.
RATES = (5e6, 2e9)


class Phase(NamedTuple):
    """A part of a step. Each of its transfers follows `compute_ms` of work."""

    kind: str
    op: str
    size: int  # of the whole message, in bytes
    count: int  # of collectives, microbatches or turns of the ring
    compute_ms: int
    root: int
    variant: bool  # A pipeline sends without waiting, and a ring posts its receive first.


class Job(NamedTuple):
    hosts: int
    slowness: list[float]  # by rank
    phases: list[Phase]

    @property
    def rates_bps(self) -> list[float]:
        """From where the network hardly matters to where it is most of the step."""
        bits = 8 * sum(phase.size * phase.count * self._copies(phase) for phase in self.phases)
        slowest, fastest = (1000 * bits / ms for ms in (max(WIRE_MS), min(WIRE_MS)))
        shift = max(RATES[0] / slowest, 1) * min(RATES[1] / fastest, 1)
        return [float(f"{shift * 1000 * bits / ms:.2g}") for ms in WIRE_MS]

    def _copies(self, phase: Phase) -> float:
        if phase.kind == "pipeline":
            return self.hosts
        return 2 if phase.op in ("all_reduce", "reduce_scatter", "broadcast") else 1


def job_of(seed: int) -> Job:
    chance = random.Random(seed)
    hosts = chance.randint(2, 4)
    slowness = [1.0] * hosts
    if chance.random() < 0.4:
        slowness[chance.randrange(hosts)] = round(chance.uniform(1.2, 2), 2)
    return Job(hosts, slowness, [_phase(chance, hosts) for _ in range(chance.randint(1, 3))])


def _phase(chance: random.Random, hosts: int) -> Phase:
    kind = chance.choice(KINDS)
    op = chance.choice(COLLECTIVES) if kind in ("blocking", "overlapped") else "send"
    size = math.exp(chance.uniform(*map(math.log, SIZES)))
    count = chance.randint(1, 4 if size < SIZES[1] / 4 else 2)
    return Phase(
        kind,
        op,
        size=4 * hosts * round(size / 4 / hosts),
        count=count,
        compute_ms=chance.randint(10, 60) // count // (2 if kind == "pipeline" else 1),
        root=chance.randrange(hosts),
        variant=chance.random() < 0.5,
    )
