"""How long a job's steps take when nothing disturbs it. Every so many may be long, as with a save. Pure."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from bpfkit.host.jobs.step_table import Distribution

_LONG = 2  # times the median


class Pace(NamedTuple):
    plain_s: float
    long_s: float
    period: int  # of the long steps, or 1
    phase: int
    deviation_s: float = 0  # of a step from its usual time

    @classmethod
    def of(cls, numbers: Sequence[int], times_s: Sequence[float]) -> Pace:
        median_s = Distribution(times_s).median
        bar_s = max(_LONG * median_s, (median_s + max(times_s)) / 2)
        is_long = bytes(time_s > bar_s for time_s in times_s)
        if period := _period(numbers, is_long):
            plain_s = fmean(time_s for time_s in times_s if time_s <= bar_s)
            long_s = fmean(time_s for time_s in times_s if time_s > bar_s)
            pace = cls(plain_s, long_s, period, numbers[is_long.index(True)] % period)
        else:
            pace = cls(fmean(times_s), fmean(times_s), 1, 0)
        squares = ((time_s - pace.usual_s(number)) ** 2 for number, time_s in zip(numbers, times_s))
        return pace._replace(deviation_s=math.sqrt(fmean(squares)))

    @property
    def mean_s(self) -> float:
        return self.plain_s + (self.long_s - self.plain_s) / self.period

    def usual_s(self, number: int) -> float:
        return self.long_s if number % self.period == self.phase else self.plain_s


def _period(numbers: Sequence[int], is_long: bytes) -> int | None:
    """Find the shortest period that fits. The long steps that an event has touched are not among these."""
    longs = array("q", (number for number, flag in zip(numbers, is_long) if flag))
    common = reduce(math.gcd, (number - longs[0] for number in longs), 0)
    for period in (divisor for divisor in range(2, common + 1) if common % divisor == 0):
        if all(flag for number, flag in zip(numbers, is_long) if (number - longs[0]) % period == 0):
            return period
    return None
