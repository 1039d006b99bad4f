import random

import pytest

from bpfkit.admin.net_check import rounds


@pytest.mark.parametrize("every_pair", [False, True])
def test_no_host_is_measured_twice_at_once(every_pair):
    for count in random.Random(1).sample(range(2, 20), 8):
        planned = rounds([f"n{number}" for number in range(count)], every_pair)
        assert len({link for links in planned for link in links}) == count * (count - 1 if every_pair else 1)
        assert all(len({name for link in links for name in link}) == 2 * len(links) for links in planned)
