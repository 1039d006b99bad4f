"""A job that is wrong is called invalid, and a healthy one never is."""

import subprocess
import sys
from dataclasses import replace
from itertools import cycle, islice

import pytest

from tests.harness.zoo import JOBS

RUNS = 20
SHORT = replace(JOBS["ddp_accumulation"], command="python ddp_accumulation.py --steps 15")


def healthy_runs(zoo):
    bandwidths = islice(cycle(["200mbit", "unlimited"]), RUNS)
    return [zoo.run(SHORT, "--bandwidth", bandwidth) for bandwidth in bandwidths]


def states_of(name, results):
    return [check["state"] for result in results for check in result["checks"] if check["name"] == name]


@pytest.fixture
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        yield
        spinner.kill()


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
def test_a_busy_core_is_a_warning_and_the_runs_stay_valid(zoo, busy_core):
    results = healthy_runs(zoo)

    assert [(result["valid"], result["reasons"]) for result in results] == [(True, [])] * RUNS
    assert states_of("cores_unshared", results) == ["warning"] * RUNS
