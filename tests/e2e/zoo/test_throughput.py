"""bpfkit's samples a second are those that each job counts itself."""

import pytest

from tests.harness.zoo import JOBS
from tests.zoo.tally import samples_per_s

WARMUP = 5
STEPS = 45
LIMIT = "100mbit"
QUICK = list(JOBS)[:8]
UNCOUNTED = {"jax"}  # it has no optimizer or loader to hook, so its loop needs `bpfkit.steps`


def cases():
    for name in JOBS:
        yield pytest.param(name, LIMIT, marks=[] if name in QUICK else pytest.mark.full)
        yield pytest.param(name, "unlimited", marks=pytest.mark.full)


@pytest.mark.parametrize(("name", "bandwidth"), list(cases()))
def test_samples_a_second_are_the_jobs_own_or_withheld(zoo, name, bandwidth):
    result = zoo.run(JOBS[name], "--bandwidth", bandwidth, "--warmup", WARMUP)

    own = samples_per_s(zoo.tallies(), after=WARMUP, through=STEPS)
    print(f"{name}, {bandwidth}: {result['samples_per_s']} samples/s, and {own:.2f} by its own count")
    assert {line["rank"] for line in zoo.tallies()} == {0, 1}
    if name in UNCOUNTED:
        assert result["samples_per_s"] is None
        assert "bpfkit.steps" in result["withheld"]["samples_per_s"]
    else:
        assert result["valid"], result["reasons"]
        assert (result["steps"], result["measured_steps"]) == (STEPS, STEPS - WARMUP)
        assert result["samples_per_s"] == pytest.approx(own, rel=0.03), result["withheld"]
