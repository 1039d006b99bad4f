"""The statistics that several parts report, so that each has one definition."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_STUDENTS_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def students_t(degrees_of_freedom: int) -> float:
    """Give the critical value of a two-sided 95% confidence interval."""
    if degrees_of_freedom <= len(_STUDENTS_T):
        return _STUDENTS_T[degrees_of_freedom - 1]
    return 1.96 + 2.372 / degrees_of_freedom + 3.1 / degrees_of_freedom**2


def percentile(values: Iterable[float], percent: float) -> float:
    """Pick the value that lies nearest to `percent` of the way from the least to the greatest.

    It is always one of the values, never a blend of two.
    """
    return percentile_of_sorted(sorted(values), percent)


def percentile_of_sorted(ordered: Sequence[float], percent: float) -> float:
    return ordered[round(percent / 100 * (len(ordered) - 1))]


def median_or_none(values: Iterable[float]) -> float | None:
    import statistics  # slow to import, and most calls on a host need none

    listed = list(values)
    return statistics.median(listed) if listed else None
