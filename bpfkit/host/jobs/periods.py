"""Finds work that comes only every few steps, so that a mean can cover whole periods of it. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean, median
from typing import TYPE_CHECKING, NamedTuple, cast

from bpfkit.common.stats import percentile

if TYPE_CHECKING:
    from bpfkit.protocol.results import RareWork, StepLine

CHATTER_BYTES = 32 << 10  # what logs and SSH may add to a step
_NEGLIGIBLE_SHARE = 0.02  # of the measured time


class Signal(NamedTuple):
    """A count that each step has, and that rises in a burst."""

    key: str
    meaning: str
    factor: float = 1
    slack: float = 0
    fewest: int = 2  # bursts that show a period

    def values(self, steps: Sequence[StepLine]) -> list[float]:
        return [cast(float, line.get(self.key, 0)) for line in steps]

    def bar(self, values: Sequence[float]) -> float:
        """The most that a plain step has."""
        return self.factor * percentile(values, 10) + self.slack


BYTES = Signal("sent_bytes", "an exchange", 1.5, CHATTER_BYTES)
COLLECTIVES = Signal("collectives", "an exchange")
WORK = (Signal("updates", "a further optimizer's update"), Signal("passes", "a further backward pass"))
_TIME = Signal("ms", "a slow step", 2, fewest=3)  # two slow steps may be chance


class Burst(NamedTuple):
    start: int  # an index into the steps
    extra_ms: float


class Window(NamedTuple):
    steps: Sequence[StepLine]
    rare_work: RareWork | None = None  # if there is some of which the steps hold no whole period


def whole_periods(steps: Sequence[StepLine]) -> Window:
    """Keep the last steps that are a whole number of periods."""
    negligible_ms = _NEGLIGIBLE_SHARE * sum(line["ms"] for line in steps)
    period, explained = 1, set()
    for signal in (COLLECTIVES, *WORK, BYTES, _TIME):
        bursts = list(_bursts(signal, steps))
        costs = [burst.extra_ms for burst in bursts if burst.start not in explained]
        if not costs or fmean(costs) <= negligible_ms:
            continue
        gap = _regular_gap([burst.start for burst in bursts], len(steps), signal.fewest)
        common = gap and period * gap // math.gcd(period, gap)
        if common and common <= len(steps):
            period = common
            # A send returns before its bytes have left, so they and their time may fall into the next step.
            explained |= {burst.start + lag for burst in bursts for lag in (-1, 0, 1)}
        elif signal is not _TIME:
            enough = common or math.ceil(1.25 * len(steps) * fmean(costs) / negligible_ms)
            at = [steps[burst.start]["step"] for burst in bursts]
            return Window(steps, {"what": signal.meaning, "at": at[:5], "count": len(at), "needs": enough})
    return Window(steps[len(steps) % period :])


def _bursts(signal: Signal, steps: Sequence[StepLine]) -> Iterator[Burst]:
    """Find each stretch of steps in which a signal is near its top, and the time that it added."""
    values = signal.values(steps)
    if signal is COLLECTIVES and (least := min(values)):
        # In its second step, DDP has a few more, by which the ranks agree on their buckets.
        values = [least if line["step"] == 2 else value for line, value in zip(steps, values)]
    bar = max(signal.bar(values), (percentile(values, 10) + max(values)) / 2)
    usual_ms = median(line["ms"] for line, value in zip(steps, values) if value <= bar)
    for is_burst, stretch in groupby(range(len(steps)), lambda index: values[index] > bar):
        if is_burst:
            indexes = list(stretch)
            yield Burst(indexes[0], sum(steps[index]["ms"] - usual_ms for index in indexes))


def _regular_gap(starts: Sequence[int], count: int, fewest: int) -> int | None:
    """Give the distance between bursts, if it is the same throughout, with none missing at either end."""
    if starts[0] == 0 and len(starts) > fewest:
        starts = starts[1:]  # that one may have begun earlier
    gaps = {later - earlier for earlier, later in zip(starts, starts[1:])}
    if len(starts) < fewest or len(gaps) != 1:
        return None
    gap = gaps.pop()
    return gap if starts[0] <= gap and count - starts[-1] <= gap else None
