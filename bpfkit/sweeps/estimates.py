"""Means over repeats, and the one test by which they are compared. SciPy is loaded at first use."""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

ALPHA = 0.05
MOST_REPEATS = 100  # beyond these, a difference counts as too small to settle
_POWER = 0.8

# A point's values, all positive, by their seeds. Runs that were given no seed have keys that match none.
Sample = Mapping[object, float]


class Estimate(NamedTuple):
    """A mean or a ratio, with its 95% confidence interval. One run gives none."""

    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def margin(self) -> float | None:
        """Half of the interval, where the mean less that much keeps its sign."""
        if self.low is None or self.high is None:
            return None
        half = (self.high - self.low) / 2
        return None if self.low >= 0 and half > self.mean else half


def as_keys(key: str, found: Estimate | None) -> dict[str, float | None]:
    """Spell an estimate for JSON or a table."""
    values = (found.mean, found.margin, found.low, found.high) if found else (None,) * 4
    return dict(zip((key, f"{key}_ci", f"{key}_low", f"{key}_high"), values, strict=True))


def estimate(values: Sequence[float], *, can_be_negative: bool = False) -> Estimate | None:
    """Give the mean with Student's interval, which for a time or a rate ends at zero."""
    if len(values) < 2:
        return Estimate(values[0]) if values else None
    from scipy.special import stdtrit

    mean = statistics.fmean(values)
    margin = (
        float(stdtrit(len(values) - 1, 1 - ALPHA / 2)) * statistics.stdev(values) / math.sqrt(len(values))
    )
    return Estimate(mean, mean - margin if can_be_negative else max(mean - margin, 0), mean + margin)


class Comparison(NamedTuple):
    """The first sample against the second."""

    ratio: Estimate  # of their means
    p: float | None = None  # after Holm's correction; None if either has a single run
    is_paired: bool = False
    repeats_to_settle: int | None = None  # if it is not clear, and MOST_REPEATS could make it so

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < ALPHA

    @property
    def is_clearly_below(self) -> bool:
        return self.is_clear and self.ratio.mean < 1

    def reversed(self) -> "Comparison":
        mean, low, high = self.ratio
        return self._replace(ratio=Estimate(1 / mean, high and 1 / high, low and 1 / low))


class _Test(NamedTuple):
    """A t-test on logarithms."""

    difference: float
    margin: float
    p: float
    t: float
    degrees_of_freedom: float
    repeats: int
    is_paired: bool


def compare(pairs: Sequence[tuple[Sample, Sample]]) -> list[Comparison]:
    """Test each pair on the logarithms of its values, with Holm's correction over all of them.

    Samples with the same seeds get the paired t-test, and others Welch's. An interval holds 1 exactly if
    its comparison is not clear: where only the correction makes it so, the interval is extended to 1.
    """
    ratios = [statistics.fmean(first.values()) / statistics.fmean(second.values()) for first, second in pairs]
    tests = _tests(pairs)
    # An outlier can put the means in another order than the logarithms. That is no clear lead of either.
    p_values = {at: test.p if test.difference * (ratios[at] - 1) > 0 else 1 for at, test in tests.items()}
    corrected = holm(p_values)
    unclear = sum(p >= ALPHA for p in corrected.values())

    def comparison(place: int, ratio: float) -> Comparison:
        if place not in tests:
            return Comparison(Estimate(ratio))
        test, p = tests[place], corrected[place]
        ends = [ratio, _exp(test.difference - test.margin), _exp(test.difference + test.margin)]
        if p < ALPHA:
            return Comparison(Estimate(ratio, min(ends), max(ends)), p, test.is_paired)
        wide = Estimate(ratio, min(*ends, 1.0), max(*ends, 1.0))
        return Comparison(wide, p, test.is_paired, _repeats_for(test, ALPHA / unclear))

    return [comparison(place, ratio) for place, ratio in enumerate(ratios)]


def holm(p_values: Mapping[int, float]) -> dict[int, float]:
    """Correct p-values so that the chance of any false finding among them is at most that of one."""
    corrected, highest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[key])
        corrected[key] = min(highest, 1.0)
    return corrected


def _tests(pairs: Sequence[tuple[Sample, Sample]]) -> dict[int, _Test]:
    """Test the pairs that have repeats, by their places. SciPy takes all of one shape in one call."""
    shapes: dict[tuple[int, int, bool], list[int]] = defaultdict(list)
    for place, (first, second) in enumerate(pairs):
        if min(len(first), len(second)) > 1:
            shapes[len(first), len(second), first.keys() == second.keys()].append(place)
    tests: dict[int, _Test] = {}
    for (*_, is_paired), places in shapes.items():
        tests.update(zip(places, _of_one_shape([pairs[place] for place in places], is_paired), strict=True))
    return tests


def _of_one_shape(pairs: Sequence[tuple[Sample, Sample]], is_paired: bool) -> list[_Test]:
    import numpy as np
    from scipy import stats

    firsts = np.log([list(first.values()) for first, _ in pairs])
    seconds = np.log([[second[key] for key in (first if is_paired else second)] for first, second in pairs])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of values that are all alike
        if is_paired:
            result = stats.ttest_rel(firsts, seconds, axis=1)
        else:
            result = stats.ttest_ind(firsts, seconds, axis=1, equal_var=False)
        low, high = result.confidence_interval(1 - ALPHA)
    differences = firsts.mean(axis=1) - seconds.mean(axis=1)
    # Equal values with no spread have no t. Neither do those that differ only by rounding.
    are_equal = np.isclose(differences, 0, atol=1e-12)
    columns = (
        np.where(are_equal, 0, differences),
        np.nan_to_num((high - low) / 2),
        np.where(are_equal, 1, result.pvalue),
        np.where(are_equal, 0, result.statistic),
        result.df,
    )
    repeats = min(firsts.shape[1], seconds.shape[1])
    return [_Test._make([*map(float, row), repeats, is_paired]) for row in zip(*columns, strict=True)]


def _repeats_for(test: _Test, alpha: float) -> int | None:
    """Find how many repeats would likely show the difference, if it and the noise stay as they were seen."""
    import numpy as np
    from scipy.special import stdtrit

    repeats = np.arange(test.repeats + 1, MOST_REPEATS + 1)
    freedom = test.degrees_of_freedom * (repeats - 1) / (test.repeats - 1)
    needed = stdtrit(freedom, 1 - alpha / 2) + stdtrit(freedom, _POWER)
    enough = repeats[abs(test.t) * np.sqrt(repeats / test.repeats) >= needed]
    return int(enough[0]) if len(enough) else None


def _exp(power: float) -> float:
    """Two repeats that are far apart can have an interval beyond what a float holds."""
    return math.exp(max(min(power, 700), -700))
