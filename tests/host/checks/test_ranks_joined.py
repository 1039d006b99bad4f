import pytest

from tests.harness.judging import check_named, host_result, rank_info, result_of


def state_of(group_sizes_by_host, has_optimizer=True, **job):
    hosts = [
        host_result(*(rank_info(size, trained_bytes=4000 * has_optimizer) for size in sizes))
        for sizes in group_sizes_by_host
    ]
    found = check_named("ranks_joined", result_of(*hosts, **job))
    return found and found["state"]


@pytest.mark.parametrize(
    ("group_sizes", "state"),
    [
        ([[1]], None),
        ([[2], [2]], "held"),
        ([[8] * 4, [8] * 4], "held"),
        ([[], []], "unchecked"),
        ([[1], [1]], "failed"),
        ([[1], []], "failed"),
        ([[4] * 4, [4] * 4], "failed"),
        ([[1, 1]], "failed"),
        ([[None], [None]], "failed"),
        ([[2], [None]], "failed"),
    ],
)
def test_the_group_must_hold_every_rank(group_sizes, state):
    assert state_of(group_sizes) == state


def test_ranks_that_may_meet_in_another_way_are_unchecked():
    assert state_of([[None], [None]], has_optimizer=False) == "unchecked"
    assert state_of([[1], [1]], separate_groups=True) == "unchecked"


@pytest.mark.parametrize(("size", "state"), [(3, "held"), (2, "held"), (1, "failed")])
def test_another_roles_host_has_no_rank_but_may_be_in_the_group(size, state):
    roles = [{"name": "main", "main": True, "hosts": ["node1", "node2"]}]
    assert state_of([[], [size], [size]], roles=roles) == state
