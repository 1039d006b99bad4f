import random

import pytest

from bpfkit.records.hangs import find_hang

BACKWARD = {
    "file": "/opt/site-packages/torch/autograd/graph.py",
    "line": 9,
    "function": "_engine_run_backward",
}
LOOP = {"file": "/work/train.py", "line": 30, "function": "main"}
LOADING = {"file": "/work/data.py", "line": 4, "function": "fetch"}


def rank(number, stack, step=7, quiet_s=60, usual_s=0.1, ended_by=None):
    times = {"quiet_s": quiet_s, "usual_s": usual_s}
    return {"rank": number, "step": step, "ended_by": ended_by, "stack": stack, **times}


def hang_of(*ranks, timed_out=False):
    return find_hang({f"gpu{one['rank']}": {"progress": [one], "timed_out": timed_out} for one in ranks})


@pytest.mark.parametrize("seed", range(30))
def test_the_rank_that_the_others_wait_for_is_found(seed):
    chance = random.Random(seed)
    count = chance.randint(2, 16)
    culprit = chance.randrange(count)
    # On GPUs, the others get a step further, and wait in the script's own loss.item().
    step, stack = chance.choice([(7, [BACKWARD, LOOP]), (8, [LOOP])])
    ranks = [rank(n, [LOADING, LOOP]) if n == culprit else rank(n, stack, step) for n in range(count)]
    assert str(hang_of(*ranks)) == (
        f"rank {culprit} on gpu{culprit}: no step since step 7, for 60 s, in fetch (data.py:4)"
    )


def test_a_rank_without_a_stack_is_suspected_before_those_that_wait():
    assert str(hang_of(rank(0, [BACKWARD, LOOP]), rank(1, []))).startswith("rank 1 on gpu1")


def test_a_job_that_has_no_step_at_its_time_limit_has_hung():
    stuck = rank(0, [LOADING, LOOP], step=0, quiet_s=None, usual_s=None)
    assert str(hang_of(stuck, timed_out=True)) == "rank 0 on gpu0: no step at all, in fetch (data.py:4)"


def test_ranks_that_all_wait_are_named_together():
    said = str(hang_of(rank(0, [BACKWARD, LOOP]), rank(1, [BACKWARD, LOOP])))
    assert said.startswith("all ranks") and said.endswith(
        "(train.py:30), which waits in _engine_run_backward"
    )


@pytest.mark.parametrize(
    "ranks",
    [
        pytest.param([rank(0, [LOADING], step=0, quiet_s=None, usual_s=None)], id="a slow start"),
        pytest.param([rank(0, [LOOP], usual_s=30)], id="long steps"),
        pytest.param([rank(0, [LOOP]), rank(1, [], quiet_s=0.1)], id="one still trains"),
        pytest.param([rank(0, [], ended_by="script")], id="it has ended"),
    ],
)
def test_no_hang(ranks):
    assert hang_of(*ranks) is None
