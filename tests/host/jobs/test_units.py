"""Tokens a second, and the bytes and joules of a step."""

import random
import re

import pytest

from bpfkit.host.evidence import Evidence
from tests.harness.judging import host_result, rank_info, result_of, step_lines

MB = 10**6
GPU = {"gpus": [{"index": 0, "uuid": "GPU-0"}]}


def with_tokens(*ranks, sharing=(), **job):
    """Each rank is the fields of its steps, which take 100 ms and have 8 samples."""
    info = rank_info(len(ranks), **dict(sharing))
    hosts = (host_result((info, step_lines(*({"ms": 100} | step for step in steps)))) for steps in ranks)
    result = result_of(*hosts, **job)
    return result["withheld"].get("tokens_per_s") or result["tokens_per_s"]


def test_tokens_add_up_over_ranks_and_measured_steps():
    first = [{"tokens": 9000, "phase": "warmup"}, {"tokens": 100}, {"tokens": 300}]
    second = [{"tokens": 9000, "phase": "warmup"}, {"tokens": 50}, {"tokens": 50}]
    assert with_tokens(first, second) == 500 / 0.2
    unsized = [{"tokens": 70, "samples": None, "basis": None}]
    assert with_tokens(unsized, unsized) == 1400
    assert with_tokens([{}], [{}], tokens_per_sample=64) == 16 * 64 * 10
    assert with_tokens([{}], [{}]) is None


def test_tokens_that_ranks_share_count_once_or_are_withheld():
    steps, split = [{"tokens": 100}], {"splits_tensors": True}
    assert "--global-batch-size" in with_tokens(steps, steps, sharing=split)
    assert with_tokens(steps, steps, sharing=split, global_batch_size=8) == 1000
    assert "do not fit" in with_tokens(steps, [{"tokens": 60}], sharing=split, global_batch_size=8)


def test_tokens_that_are_not_known_for_every_step_are_withheld():
    assert "rank 0 have no tokens" in with_tokens([{"tokens": 100}, {}])
    assert "--batch-size" in with_tokens([{"samples": None, "basis": None}], tokens_per_sample=64)


def sampled(steps, seconds, reading, every_s=0.5):
    """Make a host whose steps begin at 100 s, and whose samples begin 10 s earlier."""
    times = (90 + count * every_s for count in range(int((seconds + 12) / every_s)))
    lines = [{"time": at, "rdma_bytes": {}, "conditions": [], **reading(at)} for at in times]
    return host_result((rank_info(2), step_lines(*steps)), evidence=Evidence(lines, None, 0, 2))


def sending(steps, foreign_bytes):
    split = {"header_bytes": 66, "bypassed_bytes": 0}
    return sampled(steps, 20, lambda at: {"split": split | {"foreign_bytes": foreign_bytes(at)}})


def test_bytes_are_the_same_in_frames_as_in_merged_packets():
    in_frames = {"ms": 100, "sent_bytes": 900 * 1514 + 450 * 66, "sent_packets": 900 + 450}
    merged = {"ms": 100, "sent_bytes": 20 * (45 * 1448 + 66), "sent_packets": 20}
    for step in (in_frames, merged):
        host = sending([step] * 10, lambda at: 0)
        assert result_of(host, host)["sent_bytes_per_step"] == 900 * 1448


def test_bytes_are_a_hosts_mean_over_whole_periods_without_those_of_others():
    def steps(exchange, foreign):
        plain = {"ms": 100, "sent_bytes": foreign}
        return ([plain] * 9 + [{"ms": 600, "sent_bytes": exchange + 6 * foreign}]) * 3 + [plain] * 4

    quiet = sending(steps(30 * MB, 0), lambda at: 99 * MB * (at > 95))  # which came before the steps
    beside_others = sending(steps(10 * MB, 10_000), lambda at: 100_000 * at)
    assert result_of(quiet, beside_others)["sent_bytes_per_step"] == 2 * MB
    alone = result_of(quiet)
    assert alone["sent_bytes_per_step"] is None and "sent_bytes_per_step" not in alone["withheld"]


def test_bytes_are_withheld_with_the_step_time():
    host = sending([{"ms": 100, "sent_bytes": MB}] * 9 + [{"ms": 900, "sent_bytes": 9 * MB}], lambda at: 0)
    result = result_of(host, host)
    assert result["sent_bytes_per_step"] is None
    assert result["withheld"]["sent_bytes_per_step"] == result["withheld"]["mean_step_ms"]


def drawing(steps, watts, every_s=0.5):
    def reading(at):
        gpu = {"index": 0, "power_w": watts(at), "clock_mhz": None, "utilization_pct": None}
        return {"gpus": [gpu]}

    return sampled(steps, sum(step["ms"] for step in steps) / 1000, reading, every_s)


def last_seconds_mean(watts):
    return lambda at: sum(watts(at - tenth / 10 - 0.05) for tenth in range(10)) / 10


def test_energy_holds_nothing_of_the_start_up_or_of_validation():
    steps = [*[{"ms": 100}] * 40, {"ms": 3000, "asides": 1, "aside_ms": 2900}, *[{"ms": 100}] * 40]
    host = drawing(steps, last_seconds_mean(lambda at: 300 if 100 < at < 104 or 107 < at < 111 else 50))
    assert result_of(host, host, each_host=GPU)["energy_j_per_step"] == 2 * 300 * 0.1


def test_energy_to_the_target_holds_the_warm_up_and_ends_there():
    steps = [*[{"ms": 1000, "phase": "warmup"}] * 10, *[{"ms": 100}] * 400]
    host = drawing(
        steps, last_seconds_mean(lambda at: 700 if not 100 < at < 130 else 100 if at < 110 else 300)
    )
    host["metrics"] = {"loss": {"rank": 0, "last": 1, "count": 1, "origin": 100}}
    host |= {"sighting": {"rank": 0, "time": 130, "step": 210}, "reached": {"step": 210, "time_s": 30}}
    result = result_of(host, each_host=GPU, until={"metric": "loss", "relation": "<", "bound": 2})
    assert result["energy_j_to_target"] == pytest.approx(10 * 100 + 20 * 300, rel=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_energy_is_right_or_is_withheld_with_the_steps_that_do(seed):
    chance = random.Random(seed)
    swing, every_s = chance.choice([0, 20, 100]), chance.choice([0.5, 2, 5])

    def run(count):
        host = drawing([{"ms": 500}] * count, lambda at: 200 + chance.uniform(-swing, swing), every_s)
        return result_of(host, each_host=GPU)

    result = run(chance.choice([2, 8, 40]))
    for _ in range(2):  # few readings tell little of the swing
        if why := result["withheld"].get("energy_j_per_step"):
            result = run(int(re.search(r"--steps (\d+)", why)[1]))
    assert result["energy_j_per_step"] == pytest.approx(100, rel=0.08)
