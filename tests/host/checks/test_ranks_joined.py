import pytest

from bpfkit.host.checks.ranks_joined import RanksJoined
from bpfkit.host.evidence import Evidence


@pytest.mark.parametrize(
    ("hosts", "group_sizes", "is_one_job"),
    [
        (1, [1], True),
        (2, [2], True),
        (2, [8, 8, 8, 8], True),
        (2, [], True),
        (2, [1], False),
        (2, [4, 4, 4, 4], False),
        (1, [1, 1], False),
    ],
)
def test_a_group_must_hold_this_hosts_ranks_and_one_of_each_other_host(hosts, group_sizes, is_one_job):
    evidence = Evidence([], None, steps=10, host_count=hosts, group_sizes=group_sizes)
    assert any(RanksJoined().objections(evidence)) != is_one_job
