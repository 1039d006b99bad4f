"""Finds work that comes only every few steps, so that a mean can cover whole periods of it. Pure."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.host.jobs.step_table import Distribution, Steps

if TYPE_CHECKING:
    from bpfkit.protocol.results import RareWork

CHATTER_BYTES = 32 << 10  # what logs and SSH may add to a step
_NEGLIGIBLE_SHARE = 0.02  # of the measured time


class Signal(NamedTuple):
    """A count that each step has, and that rises in a burst."""

    key: str
    meaning: str
    factor: float = 1
    slack: float = 0
    fewest: int = 2  # bursts that show a period

    def bar(self, values: Sequence[float]) -> float:
        """The most that a plain step has."""
        return self.factor * _plain(values) + self.slack


BYTES = Signal("sent_bytes", "an exchange", 1.5, CHATTER_BYTES)
COLLECTIVES = Signal("collectives", "an exchange")
WORK = (Signal("updates", "a further optimizer's update"), Signal("passes", "a further backward pass"))
_TIME = Signal("ms", "a slow step", 2, fewest=3)  # two slow steps may be chance


class Bursts(NamedTuple):
    starts: Sequence[int]  # as indexes into the steps
    extra_ms: Sequence[float]


class Window(NamedTuple):
    steps: Steps
    rare_work: RareWork | None = None  # if there is some of which the steps hold no whole period


def whole_periods(steps: Steps) -> Window:
    """Keep the last steps that are a whole number of periods."""
    negligible_ms = _NEGLIGIBLE_SHARE * sum(steps["ms"])
    period, is_explained = 1, bytearray(len(steps) + 1)
    for signal in (COLLECTIVES, *WORK, BYTES, _TIME):
        starts, extra_ms = _bursts(signal, _without_delays(steps) if signal is BYTES else steps)
        costs = array("d", (ms for start, ms in zip(starts, extra_ms) if not is_explained[start]))
        if not costs or fmean(costs) <= negligible_ms:
            continue
        gap = _regular_gap(starts, len(steps), signal.fewest)
        common = gap and period * gap // math.gcd(period, gap)
        if common and common <= len(steps):
            period = common
            # A send returns before its bytes have left, so they and their time may fall into the next step.
            for start in starts:
                is_explained[start - 1] = is_explained[start] = is_explained[start + 1] = True
        elif signal is not _TIME:
            enough = common or math.ceil(1.25 * len(steps) * fmean(costs) / negligible_ms)
            at = [steps["step"][start] for start in starts[:5]]
            return Window(steps, {"what": signal.meaning, "at": at, "count": len(starts), "needs": enough})
    return Window(steps.after(len(steps) % period))


def _without_delays(steps: Steps) -> Steps:
    """Where most steps send alike, give bytes that waited in a socket back to the step that lacks them.

    Otherwise the step that they left in would pass for an exchange. A real one has no such lack beside it.
    """
    sent = array("d", iter(steps[BYTES.key]))
    usual = Distribution(sent).median_low
    if 2 * sum(usual / BYTES.factor < count < usual * BYTES.factor for count in sent) <= len(sent):
        return steps
    for index in (index for index, count in enumerate(sent) if count < usual):
        # A backlog may take two steps to leave, and one that was there all along may leave early.
        for other in (index + 1, index + 2, index - 1):
            if 0 <= other < len(sent) and (moved := min(usual - sent[index], sent[other] - usual)) > 0:
                sent[index] += moved
                sent[other] -= moved
    return steps.with_column(BYTES.key, sent)


def _plain(values: Sequence[float]) -> float:
    return Distribution(values).percentile(10)


def _bursts(signal: Signal, steps: Steps) -> Bursts:
    """Find each stretch of steps in which a signal is near its top, and the time that it added."""
    values, times = steps[signal.key], steps["ms"]
    if signal is COLLECTIVES and (least := min(values)):
        # In its second step, DDP has a few more, by which the ranks agree on their buckets.
        values = array("I", (least if step == 2 else value for step, value in zip(steps["step"], values)))
    starts, extra_ms = array("I"), array("d")
    if min(values) == max(values):
        return Bursts(starts, extra_ms)
    bar = max(signal.bar(values), (_plain(values) + max(values)) / 2)
    usual_ms = Distribution(ms for ms, value in zip(times, values) if value <= bar).median
    for is_burst, stretch in groupby(range(len(steps)), lambda index: values[index] > bar):
        if is_burst:
            starts.append(first := next(stretch))
            extra_ms.append(times[first] - usual_ms + sum(times[index] - usual_ms for index in stretch))
    return Bursts(starts, extra_ms)


def _regular_gap(starts: Sequence[int], count: int, fewest: int) -> int | None:
    """Give the distance between bursts, if it is the same throughout, with none missing at either end."""
    if starts[0] == 0 and len(starts) > fewest:
        starts = starts[1:]  # that one may have begun earlier
    gaps = {later - earlier for earlier, later in zip(starts, starts[1:])}
    if len(starts) < fewest or len(gaps) != 1:
        return None
    gap = gaps.pop()
    return gap if starts[0] <= gap and count - starts[-1] <= gap else None
