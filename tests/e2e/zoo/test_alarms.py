"""A job that is wrong is called invalid, and a healthy one never is."""

import json
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle, islice

import pytest

from tests.harness.cores import busy_cores
from tests.harness.zoo import JOBS

RUNS = 20
SHORT = replace(JOBS["ddp_accumulation"], command="python ddp_accumulation.py --steps 15")


def healthy_runs(zoo):
    bandwidths = islice(cycle(["200mbit", "unlimited"]), RUNS)
    return [zoo.run(SHORT, "--bandwidth", bandwidth) for bandwidth in bandwidths]


def states_of(name, results):
    return [check["state"] for result in results for check in result["checks"] if check["name"] == name]


@pytest.mark.full
def test_lightning_with_its_defaults_trains_alone_on_each_host_and_is_invalid(zoo):
    result = zoo.run(replace(JOBS["lightning"], command="python with_lightning.py --steps 10"))

    assert [line["rank"] for line in zoo.tallies()] == [0] * 20, "each host took itself for the whole job"
    assert not result["valid"]
    assert states_of("ranks_joined", [result]) == ["failed"]
    assert "num_nodes" in result["reasons"][0]


@pytest.mark.soak
@pytest.mark.own_cores
def test_healthy_runs_in_a_row_are_valid(zoo):
    results = healthy_runs(zoo)

    assert [(result["valid"], result["reasons"]) for result in results] == [(True, [])] * RUNS


@pytest.mark.soak
@pytest.mark.own_cores
def test_healthy_runs_beside_work_of_the_lowest_priority_are_valid(zoo):
    with busy_cores(yielding=True):
        results = healthy_runs(zoo)

    assert [(result["valid"], result["reasons"]) for result in results] == [(True, [])] * RUNS


@pytest.mark.soak
@pytest.mark.own_cores
@pytest.mark.parametrize("flags", [["--loss=5%"], ["--loss=1%", "--latency=100ms"], ["--limiter=ip"]])
def test_lost_packets_are_no_outage(zoo, flags):
    results = [zoo.run(SHORT, "--bandwidth=20mbit", *flags) for _ in range(5)]

    assert states_of("links_up", results) == ["held"] * 5


@pytest.mark.soak
@pytest.mark.own_cores
def test_a_sweep_has_the_same_means_if_all_cores_are_busy_for_a_part_of_it(zoo):
    words = ["sweep", "--json", "--gpus=none", "--bandwidth=400mbit,unlimited", "--repeats=3", "--steps=45"]
    quiet = zoo(*words, "--name=quiet", timeout=900).json

    with zoo.spawn(*words, "--name=busy") as sweep, ExitStack() as load:
        disturbed = 0
        for line in sweep.stderr:
            if line.startswith("[2/6]") and "ms a step" in line:
                load.enter_context(busy_cores())
            disturbed += "disturbed, so" in line
            if disturbed >= 2:
                load.close()
        busy = json.loads(sweep.stdout.read())

    assert disturbed >= 2
    assert [row["valid"] for row in busy["rows"]] == [True] * 6
    means = [[point["mean_step_ms"] for point in report["points"]] for report in (quiet, busy)]
    print(f"quiet: {means[0]} ms; busy for a part: {means[1]} ms")
    assert means[1] == pytest.approx(means[0], rel=0.05)
