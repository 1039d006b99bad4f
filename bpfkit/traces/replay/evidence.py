"""One recording, held against the steps that other runs of its job measured."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.readings import Reading, open_readings

_MODEL_ERROR = 0.03  # The mean error that benchmarks/bench_heldout.py allows the model.
WORST_MODEL_ERROR = 0.15  # The worst that benchmarks/bench_predict.py allows it on real training.
_MARGIN = 2 * _MODEL_ERROR  # Nine of ten normal errors are within 2.06 times their mean size.
_MAD_TO_DEVIATION = 1.4826  # 1 / the normal distribution's third quartile (Rousseeuw and Croux, 1993).
_STANDARD_ERRORS = 2  # About 95% of a normal distribution.


class Estimate(NamedTuple):
    step_ms: float
    low_ms: float
    high_ms: float


class MeasuredStep(NamedTuple):
    run: str
    scenario: Scenario
    step_ms: float
    slack: float  # How far outside the recording's range it may lie, as a share of the step.


class Evidence:
    """Keeps the readings that agree with the other runs. Making one raises NotReplayable if none does."""

    def __init__(self, model: Model, measured: Sequence[MeasuredStep] = ()) -> None:
        self.model = model
        self._measured = measured
        own_ms = model.run.step_time_ms if model.run else None
        # How much longer than the graph the recording's own measured steps were.
        self._unexplained_ms = own_ms - model.step_ms(model.unprofiled) if own_ms else 0
        self._readings = open_readings(model, [one.scenario for one in measured])
        for one in measured:
            self._refuse_if_unexplained(one)
        misses = {reading: max(map(abs, self._residuals(reading)), default=0) for reading in self._readings}
        best = min(misses, key=misses.__getitem__)
        likeliest = self._readings[0]
        self._readings = [one for one in self._readings if misses[one] <= misses[best] + _MODEL_ERROR]
        self.reading = likeliest if likeliest in self._readings else best

    def estimate(self, scenario: Scenario) -> Estimate:
        own_weight, *weights = self._weights(scenario)
        steps_ms = [self._corrected_ms(one, scenario, weights) for one in self._readings]
        step_ms = self._corrected_ms(self.reading, scenario, weights)
        remoteness = [self._remoteness(scenario, one) for one in self._measured]
        # Only close to a run does its measured step take the place of the recording's doubts.
        doubt_share = min(own_weight + min(remoteness, default=0), 1)
        margin_ms = _MARGIN * step_ms + doubt_share * self._recordings_doubt_ms(scenario, step_ms)
        corrections = zip(self._residuals(self.reading), weights, remoteness, strict=True)
        margin_ms += step_ms * sum(abs(residual) * min(weight, far) for residual, weight, far in corrections)
        return Estimate(step_ms, *_span(steps_ms, own_weight * self._unexplained_ms, margin_ms))

    def step_ms(self, scenario: Scenario) -> float:
        """Give the estimate's step alone."""
        return self._corrected_ms(self.reading, scenario, self._weights(scenario)[1:])

    def distance(self, scenario: Scenario, other: Scenario) -> float:
        """Add up, as logarithms, how much the step changes with each condition in which the two differ."""
        here_ms = self._simulated_ms(self.reading, scenario)
        moves = (
            scenario._replace(bandwidth_bps=other.bandwidth_bps),
            scenario._replace(latency_ms=other.latency_ms),
            scenario._replace(clock_ratio=other.clock_ratio),
            scenario._replace(hosts_ratio=other.hosts_ratio),
        )
        return sum(abs(math.log(self._simulated_ms(self.reading, moved) / here_ms)) for moved in moves)

    def _remoteness(self, scenario: Scenario, measured: MeasuredStep) -> float:
        """It is 0 at a run, a half as far from it as the recording is, and nears 1 beyond."""
        away = self.distance(scenario, measured.scenario)
        return away / (away + self.distance(measured.scenario, self.model.unprofiled)) if away else 0

    def _simulated_ms(self, reading: Reading, scenario: Scenario) -> float:
        return self.model.step_ms(reading.applied_to(scenario, self.model.recorded))

    def _residuals(self, reading: Reading) -> list[float]:
        """Give the logarithm of each measured step over the simulated one."""
        return [math.log(one.step_ms / self._simulated_ms(reading, one.scenario)) for one in self._measured]

    def _corrected_ms(self, reading: Reading, scenario: Scenario, weights: Sequence[float]) -> float:
        residuals = zip(weights, self._residuals(reading), strict=True)
        return self._simulated_ms(reading, scenario) * math.exp(
            sum(weight * one for weight, one in residuals)
        )

    def _weights(self, scenario: Scenario) -> list[float]:
        """Weigh the recording and then each run by its inverse distance (Shepard, 1968)."""
        if not self._measured:
            return [1]
        places = [self.model.unprofiled, *(one.scenario for one in self._measured)]
        distances = [self.distance(scenario, place) for place in places]
        weights = [1 / one for one in distances] if all(distances) else [one == 0 for one in distances]
        return [weight / sum(weights) for weight in weights]

    def _recordings_doubt_ms(self, scenario: Scenario, step_ms: float) -> float:
        """Allow for the replay's error, and for the few steps that were recorded."""
        model = self.model
        steps_ms = [step / 1e6 for step in model.graph.recorded_steps_ns]
        usual_ms = statistics.median(steps_ms)  # Medians, since work that comes every few steps is no noise.
        deviation_ms = _MAD_TO_DEVIATION * statistics.median(abs(step - usual_ms) for step in steps_ms)
        noise_ms = _STANDARD_ERRORS * deviation_ms / math.sqrt(len(steps_ms))
        noise_ms += deviation_ms * math.log2(max(scenario.hosts_ratio, 1))  # The slowest of more is slower.
        return abs(model.error_pct) / 100 * step_ms + noise_ms

    def _refuse_if_unexplained(self, measured: MeasuredStep) -> None:
        _, scenario, step_ms, slack = measured
        simulated = [self._simulated_ms(reading, scenario) for reading in self._readings]
        margin_ms = (_MARGIN + slack) * step_ms + self._recordings_doubt_ms(scenario, step_ms)
        low_ms, high_ms = _span(simulated, self._unexplained_ms, margin_ms)
        if not low_ms <= step_ms <= high_ms:
            why = "the replay lacks something that this job does" if slack else "its code's files differ"
            raise NotReplayable(
                f"run {measured.run} measured a step of {step_ms:.1f} ms, where the traces allow "
                f"{low_ms:.1f} to {high_ms:.1f}. It was disturbed, or {why}; "
                "run it again, or measure with `bpfkit sweep`"
            )


def _span(steps_ms: Sequence[float], unexplained_ms: float, margin_ms: float) -> tuple[float, float]:
    """Span the steps, with and without the time that the graph does not explain, and add a margin."""
    least_ms = min(steps_ms)
    # Downward the margin is a ratio, as no step takes no time.
    low_ms = least_ms * math.exp((min(unexplained_ms, 0) - margin_ms) / least_ms)
    return low_ms, max(steps_ms) + max(unexplained_ms, 0) + margin_ms
