"""The example's real torchft job, on emulated hosts because its manager listens on all addresses."""

import re
import shutil
from itertools import pairwise
from statistics import fmean

import pytest

from tests.harness.commands import ROOT
from tests.harness.zoo import ENVIRONMENTS

FRAMEWORKS = ENVIRONMENTS / "frameworks"
STEPS, KILLED_AT = 250, 30

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not (FRAMEWORKS / "recipe").exists(), reason="`make test-full` makes .envs/frameworks"
    ),
]


def own_account(log):
    """When each step ended, by its number."""
    return {int(step): float(at) for step, at in re.findall(r"^step (\d+) ended at ([\d.]+)$", log, re.M)}


def test_a_killed_replica_comes_back_and_the_survivors_stall_is_its_own(here):
    for name in ("train.py", "bpfkit.yml"):
        shutil.copy(ROOT / "examples/failures" / name, here.folder)
    flags = [
        "--emulate=3",
        f"--steps={STEPS}",
        "--restart=host",
        f"--event=step {KILLED_AT} kill node2 for 3s",
    ]
    flags += ["-e", f"PATH={FRAMEWORKS}/bin:/usr/sbin:/usr/bin", "--json"]
    with here.spawn("run", *flags, "--", "python", "train.py", "--method", "torchft") as run:
        result = run.finish(timeout=400).json

    assert (result["valid"], result["reasons"], result["restarts"]) == (True, [], 1)
    assert (result["repeated_steps"], result["global_batch_size"]) == (0, 2 * 2048)
    survivor = own_account(here.collected("node1", "rank0.log"))
    victim = own_account(here.collected("node2", "rank1.log"))
    assert list(survivor)[:STEPS] == list(range(1, STEPS + 1))
    missed = survivor.keys() - victim.keys()
    assert KILLED_AT < min(missed) <= KILLED_AT + 2 and STEPS - 5 not in missed

    took = [later - earlier for earlier, later in pairwise(survivor.values())]
    held_up_s = max(took[KILLED_AT - 1 : KILLED_AT + 2])
    stall_s = held_up_s - fmean(seconds for seconds in took if seconds != held_up_s)
    (event,) = result["events"]
    assert event["stall_s"] == pytest.approx(stall_s, rel=0.05)
    seconds = survivor[STEPS] - survivor[1]
    assert result["samples_per_s"] == pytest.approx(2048 * (len(survivor) + len(victim)) / seconds, rel=0.05)
    assert result["metrics"]["loss"]["last"] < 2.5
