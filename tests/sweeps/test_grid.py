"""The pure parts: points, their order, their jobs, and the statistics."""

import random
from collections import Counter

import pytest

from bpfkit.config.job import Job, Wish
from bpfkit.config.sweep import Sweep
from bpfkit.errors import InputError
from bpfkit.sweeps import grid
from bpfkit.sweeps.estimates import estimate
from bpfkit.sweeps.grid import Trial, vary
from bpfkit.sweeps.journal import Attempt, is_settled
from bpfkit.sweeps.runner import time_left
from tests.harness import shapes

G = 2**30
BANDWIDTH, CLOCK = "bandwidth_bps", "gpu_clock_mhz"
GPUS, CORES, MEMORY = "gpus_per_host", "cpus_per_gpu", "memory_per_gpu_bytes"


def survey(*gpus):
    return {
        f"node{number}": shapes.host_check(
            number,
            name=f"node{number}",
            gpus=list(map(shapes.gpu_identity, indexes)),
            nproc=len(indexes) or 1,
            cores=24,
            memory_bytes=512 * G,
        )
        for number, indexes in enumerate(gpus, 1)
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_schedule_has_each_trial_once_and_keeps_its_order_when_values_are_added(seed):
    dice = random.Random(seed)
    axes = {
        f"arg:{name}": [str(n) for n in range(dice.randint(2, 4))] for name in "abc"[: dice.randint(1, 3)]
    }
    repeats, points = dice.randint(1, 4), grid.points_of(axes)
    trials = grid.schedule(points, repeats, seed)

    assert Counter(grid.key_of(trial.point) for trial in trials) == {grid.key_of(p): repeats for p in points}
    assert [trial.repeat for trial in trials] == sorted(trial.repeat for trial in trials)
    wider = grid.schedule(grid.points_of(axes | {"arg:a": [*axes["arg:a"], "new"]}), repeats + 1, seed)
    assert [trial for trial in wider if trial in trials] == trials


def test_each_round_and_each_seed_has_an_order_of_its_own():
    points = grid.points_of({CLOCK: range(12)})
    first, second = ([trial.point for trial in grid.schedule(points, 2, seed)] for seed in (0, 1))
    assert points != first[:12] != first[12:]
    assert first != second


def test_one_host_has_one_point_for_all_rates_and_no_limit():
    points = grid.points_of({BANDWIDTH: [1, 2], grid.HOSTS: [1, 2]})
    assert sorted((p["hosts"], p["bandwidth_bps"]) for p in points) == [(1, None), (2, 1), (2, 2)]
    alone = vary(Job(wishes={"bandwidth": Wish(10**9)}), {grid.HOSTS: 1}, survey([], []))
    assert (list(alone.hosts), alone.job.wishes) == (["node1"], {})


def test_gpus_are_the_first_that_the_job_may_use_and_cores_and_memory_count_per_gpu():
    point = {GPUS: 2, CORES: 3, MEMORY: 10 * G}
    job = vary(Job(), point, survey([4, 5, 6], [0, 1])).job
    assert job.gpus_by_host == {"node1": (4, 5), "node2": (0, 1)}
    assert (job.nproc, job.cpus, job.memory_bytes) == (2, 6, 20 * G)
    on_cpus = vary(Job(), {GPUS: 4, CORES: 0.5}, survey([]))
    assert (on_cpus.job.nproc, on_cpus.job.cpus, on_cpus.gpus_by_host) == (4, 2, {"node1": 4})


@pytest.mark.parametrize(
    ("point", "said"),
    [
        ({grid.HOSTS: 3}, "3 hosts, and 2 are listed"),
        ({GPUS: 3}, "node2: the sweep asks for 3 GPUs"),
        ({CORES: 1}, "as many GPUs on every host"),
        ({GPUS: 2, CORES: 13}, "26 cores in all, and this host has 24"),
        ({GPUS: 2, MEMORY: 300 * G}, "600 GiB of memory"),
        ({GPUS: 2, MEMORY: 2**20}, "at least"),
    ],
)
def test_what_the_hosts_lack_is_refused(point, said):
    with pytest.raises(InputError, match=said):
        vary(Job(), point, survey([0, 1, 2], [0, 1]))


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        (Sweep(), "nothing to sweep"),
        (Sweep(repeats=10_000, axes={"hosts": (1, 2)}), "20,000 runs"),
        (Sweep(axes={"env:URL": ("https://me:pw@example.org",)}), "looks like a secret"),
    ],
)
def test_a_sweep_that_makes_no_sense_is_refused(sweep, said):
    with pytest.raises(InputError, match=said):
        grid.axes_of(sweep)


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (12, 2.201), (21, 2.086), (121, 1.980)])
def test_intervals_are_students(count, t):
    values = [0.0] * (count - 1) + [float(count)]  # a mean of 1, with a standard error of 1
    assert estimate(values, can_be_negative=True) == pytest.approx((1, 1 - t, 1 + t), abs=0.002)
    assert estimate(values) == pytest.approx((1, 0, 1 + t), abs=0.002)


def attempt(outcome, point=None, **fields):
    return Attempt(run="r", point=point or {}, repeat=1, hosts=[], outcome=outcome, **fields)


def test_only_the_jobs_own_failures_use_up_its_retries():
    assert not is_settled([attempt("failed"), attempt("lost"), attempt("lost")], retries=1)
    assert is_settled([attempt("failed")] * 2, retries=1)
    assert is_settled([attempt("lost")] * 4, retries=1)
    assert not is_settled([attempt("disturbed")] * 50, retries=0)


def test_the_time_left_knows_that_points_differ():
    past = [attempt("finished", {"a": 1}, seconds=100), attempt("finished", {"a": 2}, seconds=10)]
    left = [Trial({"a": value}, 2) for value in (2, 2, 3)]
    assert time_left([*past, attempt("lost", {"a": 2}, seconds=900)], left) == 10 + 10 + 55
    assert time_left([], left) is None
