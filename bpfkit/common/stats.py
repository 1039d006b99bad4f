"""The statistics that several parts report, so that each has one definition."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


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
