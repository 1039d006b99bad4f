"""The ways to read a recording. All of them replay it alike, and they differ under other conditions."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.nccl_choice import Algorithm
from bpfkit.traces.replay.sockets import TCP_GUESSES, Tcp

# The grids on which a further run settles a figure. They set only the resolution.
_CLOCK_GUESSES = np.linspace(0, 2, 9).tolist()
_CEILINGS_OVER_THE_LIMIT = np.geomspace(1024, 1, 21).tolist()


class Reading(NamedTuple):
    """An answer to each question that one recording leaves open. `Scenario` explains most of them."""

    profiler_slowed_the_host: bool
    clock_guess: float
    recorded_algorithm: Algorithm
    algorithm_on_other_hosts: Algorithm
    overlaps_latency: bool
    overhead_follows_rate: bool
    tcp: Tcp
    ceiling_bps: float  # The most that the hosts can send, which a limit hides.

    def applied_to(self, scenario: Scenario, recorded: Scenario) -> Scenario:
        """Answers that cannot matter are left out, so that scenarios which are alike are simulated once."""
        has_other_hosts = scenario.hosts_ratio != 1
        return scenario._replace(
            bandwidth_bps=min(scenario.bandwidth_bps, self.ceiling_bps),
            host_work_ratio=scenario.host_work_ratio if self.profiler_slowed_the_host else 1,
            clock_guess=self.clock_guess if scenario.clock_ratio != 1 else scenario.clock_guess,
            recorded_algorithm=self.recorded_algorithm,
            # NCCL chooses by the hosts and their adapters, and knows nothing of a limit.
            algorithm=self.algorithm_on_other_hosts if has_other_hosts else self.recorded_algorithm,
            overlaps_latency=self.overlaps_latency and scenario.latency_ms > recorded.latency_ms,
            overhead_follows_rate=self.overhead_follows_rate,
            tcp=self.tcp if scenario.bandwidth_bps != recorded.bandwidth_bps else recorded.tcp,
        )


def open_readings(model: Model, measured: Sequence[Scenario]) -> list[Reading]:
    """List every combination, the likeliest first. A figure that a run measures gets a fine grid."""
    limit_bps = model.recorded.bandwidth_bps
    on_gpus = any(transfer.shape.on_gpus for transfer in model.graph.transfers)
    clock_guesses = _CLOCK_GUESSES if any(one.clock_ratio != 1 for one in measured) else [0, 2]
    ceilings = _CEILINGS_OVER_THE_LIMIT if any(one.bandwidth_bps > limit_bps for one in measured) else [1]
    answers = itertools.product(
        [True, False],
        dict.fromkeys([1, *clock_guesses]),
        model.algorithms,
        list(Algorithm) if on_gpus else [Algorithm.USUAL],
        [False, True],
        [False, True] if math.isfinite(limit_bps) else [False],
        dict.fromkeys([model.recorded.tcp, *TCP_GUESSES]) if model.graph.exchanges else [model.recorded.tcp],
        dict.fromkeys([math.inf, *(times * limit_bps for times in ceilings)]),
    )
    return list(itertools.starmap(Reading, answers))
