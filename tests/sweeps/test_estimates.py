import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bpfkit.sweeps.estimates import as_keys, compare, estimate, holm

TIMES = st.lists(st.floats(1e-3, 1e6), min_size=1, max_size=6)


def seeded(*values):
    return dict(enumerate(values, 1))


def unseeded(*values):
    return {object(): value for value in values}


def test_samples_with_the_same_seeds_are_paired_and_others_get_welchs_test():
    first, second = (10, 14, 19), (11.5, 15, 22)
    (paired,) = compare([(seeded(*first), dict(reversed(seeded(*second).items())))])
    (apart,) = compare([(unseeded(*first), unseeded(*second))])
    (one_lost,) = compare([(seeded(*first), seeded(*second[:2]))])

    assert paired.is_paired and paired.p == pytest.approx(
        stats.ttest_rel(np.log(first), np.log(second)).pvalue
    )
    assert apart.p == pytest.approx(stats.ttest_ind(np.log(first), np.log(second), equal_var=False).pvalue)
    assert paired.is_clearly_below and not apart.is_clear and not one_lost.is_paired
    assert paired.ratio.mean == pytest.approx(43 / 48.5)


def test_holms_correction_of_a_worked_example():
    """By hand: 4 x 0.005, 3 x 0.01, 2 x 0.03, and then never less than the one before."""
    assert holm({0: 0.01, 1: 0.04, 2: 0.03, 3: 0.005}) == pytest.approx({0: 0.03, 1: 0.06, 2: 0.06, 3: 0.02})


@given(st.lists(st.tuples(TIMES, TIMES), max_size=5), st.sampled_from([seeded, unseeded]))
def test_an_interval_is_positive_and_holds_one_exactly_if_nothing_is_clear(pairs, keyed):
    for found in compare([(keyed(*first), keyed(*second)) for first, second in pairs]):
        for mean, low, high in (found.ratio, found.reversed().ratio):
            if found.p is None:
                assert low is high is None
            else:
                assert 0 < low <= mean <= high < math.inf
                assert found.is_clear == (not low <= 1 <= high)


@given(TIMES)
def test_no_interval_of_a_time_reaches_below_zero(values):
    keys = as_keys("t", estimate(values))
    assert (keys["t_low"] or 0) >= 0 and keys["t"] - (keys["t_ci"] or 0) >= -1e-9 * keys["t"]


def test_values_with_no_spread():
    same, other = compare([(seeded(5, 5, 5), seeded(5, 5, 5)), (unseeded(5, 5), unseeded(10, 10))])
    assert (same.p, same.ratio, same.repeats_to_settle) == (1, (1, 1, 1), None)
    assert other.is_clearly_below and other.ratio == pytest.approx((0.5, 0.5, 0.5))


def test_the_repeats_that_it_names_mostly_settle_a_lead():
    """The pilot has exactly the true means and spread. Four in five is what it aims at."""
    draw = random.Random(24)
    pilot = [unseeded(*(math.exp(mean + 0.1 * side) for side in (-1, 0, 1))) for mean in (0, 0.12)]
    repeats = compare([tuple(pilot)])[0].repeats_to_settle

    def settles():
        samples = [unseeded(*(draw.lognormvariate(mean, 0.1) for _ in range(repeats))) for mean in (0, 0.12)]
        return compare([tuple(samples)])[0].is_clear

    assert 0.72 < sum(settles() for _ in range(400)) / 400 < 0.9
