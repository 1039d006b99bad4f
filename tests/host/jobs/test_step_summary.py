import random
import re

import pytest

from bpfkit.host.jobs.step_summary import summarise_steps
from bpfkit.host.jobs.step_table import Steps
from tests.harness.judging import host_result, rank_info, result_of, step_lines

MB = 10**6


def test_warm_up_and_the_profiled_window_are_left_out():
    steps = [("warmup", 900), ("profiled", 500), ("measured", 12), ("measured", 10), ("measured", 11)]
    lines = step_lines(*({"phase": phase, "ms": ms} for phase, ms in steps))
    figures = summarise_steps(0, Steps.of(lines), {}).figures
    assert (figures["steps"], figures["measured_steps"], figures["step_ms"]) == (5, 3, 11)


def local_sgd(count, period, first, exchange_ms, chance):
    """The loss is averaged in every step. An exchange shows only in the bytes, which leave a little late."""
    steps = [{"ms": chance.uniform(9.5, 10.5), "sent_bytes": 900, "collectives": 1} for _ in range(count)]
    for at in range(first, count - 1, period):
        late = chance.uniform(0, 0.3)
        steps[at] |= {"ms": steps[at]["ms"] + exchange_ms, "sent_bytes": 4 * MB * (1 - late)}
        steps[at + 1]["sent_bytes"] += 4 * MB * late
    rank = (rank_info(2, trained_bytes=4 * MB), step_lines(*steps))
    return result_of(host_result(rank), host_result(rank))


@pytest.mark.parametrize("seed", range(60))
def test_the_mean_is_that_of_whole_periods_or_is_withheld_with_the_steps_that_do(seed):
    chance = random.Random(seed)
    period, exchange_ms = chance.choice([3, 8, 25, 100, 500]), chance.choice([20, 100, 700])
    job = period, chance.randrange(period), exchange_ms, chance
    result = local_sgd(chance.randint(20, 300), *job)
    if why := result["withheld"].get("mean_step_ms"):
        assert result["mean_step_ms"] is result["step_ms"] is result["samples_per_s"] is None
        result = local_sgd(int(re.search(r"--steps (\d+)", why)[1]), *job)
    assert result["mean_step_ms"] == pytest.approx(10 + exchange_ms / period, rel=0.03)


@pytest.mark.parametrize(("marks_steps", "mean_ms"), [(False, 20), (True, 45)])
def test_validation_is_left_out_and_an_exchange_beside_it_is_not(marks_steps, mean_ms):
    plain, exchange = {"ms": 10, "sent_bytes": 0}, {"ms": 110, "sent_bytes": MB}
    validated = plain | {"ms": 260, "asides": 3, "aside_ms": 200}  # its loader took the rest
    both = exchange | {"ms": 360, "asides": 3, "aside_ms": 250}
    lines = step_lines(*([plain] * 4 + [validated] + [plain] * 4 + [exchange] + [plain] * 9 + [both]) * 2)
    assert (
        summarise_steps(0, Steps.of(lines), {"marks_steps": marks_steps}).figures["mean_step_ms"] == mean_ms
    )


def test_a_rank_that_waits_for_anothers_validation_does_not_set_the_time():
    validating = step_lines(*[{"ms": 10}] * 9, {"ms": 510, "asides": 1, "aside_ms": 500})
    waiting = step_lines(*[{"ms": 10}] * 9, {"ms": 510})
    result = result_of(*(host_result((rank_info(2), lines)) for lines in (validating, waiting)))
    assert result["mean_step_ms"] == 10


def test_ddps_second_step_is_no_rare_exchange():
    lines = step_lines(
        {"ms": 9, "phase": "warmup"}, {"ms": 30, "collectives": 4}, *[{"ms": 10, "collectives": 2}] * 9
    )
    assert result_of(*[host_result((rank_info(2), lines))] * 2)["mean_step_ms"] == 12


def test_a_fast_rank_that_waits_between_loops_does_not_hide_a_slow_one():
    fast = step_lines(*[{"ms": 20}] * 9, {"ms": 20, "pause_ms": 400})
    slow = step_lines(*[{"ms": 60}] * 10)
    assert result_of(*(host_result((rank_info(2), lines)) for lines in (fast, slow)))["mean_step_ms"] == 60


@pytest.mark.parametrize(("is_replica", "mean_ms"), [(True, 10), (False, None)])
def test_a_collective_beside_validation_is_its_own_only_if_every_step_exchanges(is_replica, mean_ms):
    plain = {"ms": 10, "collectives": int(is_replica)}
    validated = {"ms": 310, "collectives": 2, "asides": 3, "aside_ms": 100}
    rank = rank_info(2, is_replica=is_replica), step_lines(*([plain] * 19 + [validated]) * 2)
    assert result_of(host_result(rank), host_result(rank))["mean_step_ms"] == mean_ms


@pytest.mark.parametrize(
    ("fact", "advice"),
    [("has_graphed_steps", "bpfkit.steps()"), ("exchanges_between_loops", "into the loop")],
)
def test_work_that_no_step_holds_withholds_the_time(fact, advice):
    rank = rank_info(2) | {fact: True, "ended_by": "script"}, step_lines({"ms": 10, "collectives": 0})
    result = result_of(host_result(rank), host_result(rank))
    assert result["valid"] and result["withheld"]["mean_step_ms"].endswith(advice)


def test_ranks_that_were_stopped_at_different_steps_are_timed_over_the_same_ones():
    """Both exchange in every tenth step. One began 400 ms early, and waits in its first exchange."""

    def rank(count, early_ms):
        steps = [{"ms": 5, "collectives": 0} for _ in range(count)]
        for at in range(9, count, 10):
            steps[at] = {"ms": 55 + (early_ms if at == 9 else 0), "collectives": 1}
        lines = step_lines(*(step | {"phase": "warmup"} for step in steps[:5]), *steps[5:])
        return summarise_steps(0, Steps.of(lines), {}).figures

    for figures in (rank(44, 0), rank(49, 400)):
        assert (figures["measured_steps"], figures["mean_step_ms"]) == (30, 10)


def test_slow_steps_that_come_by_chance_are_no_period():
    times = [260, 260, 100, 100, 300, *[100] * 32, 250, 100, 100]
    steps = Steps.of(step_lines(*({"ms": ms} for ms in times)))
    assert summarise_steps(0, steps, {}).figures["measured_steps"] == 40


@pytest.mark.parametrize("seed", range(30))
def test_bytes_that_leave_a_step_late_are_no_exchange_and_hide_none(seed):
    chance = random.Random(seed)
    steps = [{"ms": 200, "sent_bytes": MB * chance.uniform(0.98, 1.02)} for _ in range(chance.randint(8, 20))]
    for at in chance.sample(range(1, len(steps) - 2, 4), chance.randint(1, 2)):
        late = chance.uniform(0.5, 0.95)
        for step, sign in ((steps[at], -1), (steps[at + 1], 1)):
            step |= {"ms": 200 + sign * late * 200, "sent_bytes": step["sent_bytes"] + sign * late * MB}

    def summary():
        return summarise_steps(0, Steps.of(step_lines(*steps)), {})

    assert summary().account["rare_work"] is None
    assert summary().figures["mean_step_ms"] == pytest.approx(200)
    steps[at + 1] |= {"ms": 900, "sent_bytes": 4 * MB}
    assert summary().account["rare_work"]["at"] == [at + 2]
