import random

import pytest

from bpfkit.admin.net_check import limit_state, rounds


@pytest.mark.parametrize("every_pair", [False, True])
def test_no_host_is_measured_twice_at_once(every_pair):
    for count in random.Random(1).sample(range(2, 20), 8):
        planned = rounds([f"n{number}" for number in range(count)], every_pair)
        assert len({link for links in planned for link in links}) == count * (count - 1 if every_pair else 1)
        assert all(len({name for link in links for name in link}) == 2 * len(links) for links in planned)


def limit(kind, mbit, covers_link=True):
    return {"kind": kind, "rate_bps": mbit * 1e6, "covers_link": covers_link}


@pytest.mark.parametrize(
    ("limits", "measured_mbit", "state"),
    [
        ([], 9000, "none"),
        ([limit("tc", 100)], 96, "held"),
        ([limit("tc", 100)], 130, "exceeded"),
        ([limit("tc", 0.1)], 0.3, "held"),  # one segment more
        ([limit("ip", 100)], 150, "held"),  # a second's burst
        ([limit("tc", 1000), limit("ip", 100)], 950, "exceeded"),
        ([limit("tc", 100, covers_link=False)], 9000, "uncovered"),
        ([limit("tc", 10, covers_link=False), limit("ip", 100)], 100, "held"),
    ],
)
def test_a_link_is_judged_by_the_limits_that_cover_it(limits, measured_mbit, state):
    assert limit_state(limits, measured_mbit * 1e6, seconds=2) == state
