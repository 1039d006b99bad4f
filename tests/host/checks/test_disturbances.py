"""Other work and outages make a run invalid if they did harm, and only then."""

import random

import pytest

from bpfkit.host.checks import CHECKS
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.step_table import Steps
from tests.harness.cores import core_use
from tests.harness.judging import check_named, host_result, rank_info, result_of, step_lines
from tests.harness.shapes import sample


def cores_check(*uses, **job):
    hosts = (host_result(rank_info(len(uses)), core_use=use) for use in uses)
    return check_named("cores_unshared", result_of(*hosts, **job))


def simulated(rng, cores, threads, strangers, yielding):
    """Share cores fairly among threads that are runnable at random. Returns the use, and the job's loss."""
    moments, duties = 200, [rng.choice([0.05, 0.3, 1, 1]) for _ in range(threads)]
    ran, waited, busy, lost = [0] * threads, [0] * threads, 0, 0
    for _ in range(moments):
        ready = [thread for thread, duty in enumerate(duties) if rng.random() < duty]
        share, share_alone = (min(cores / max(len(ready) + n, 1), 1) for n in (strangers, 0))
        for thread in ready:
            ran[thread] += share / moments
            waited[thread] += (1 - share) / moments
        busy += cores if yielding else min(len(ready) + strangers, cores)
        lost += (share_alone - share) / moments if ready else 0
    wanted = sorted(map(sum, zip(ran, waited, strict=True)), reverse=True)[:cores]
    return (
        core_use(cores, busy=busy / moments, by_job=sum(ran), wanted=wanted, waited=max(waited)),
        lost,
        duties,
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_job_is_held_up_by_strangers_and_never_by_itself_or_by_work_that_yields(seed):
    rng, states = random.Random(seed), set()
    for _ in range(40):
        cores = rng.choice([1, 2, 4, 8])
        strangers = rng.choice([0, 0, 1, cores, 2 * cores])
        use, lost, duties = simulated(rng, cores, rng.randint(1, 2 * cores), strangers, rng.random() < 0.3)
        state = cores_check(use)["state"]
        states.add(state)
        if not lost:
            assert state == "held", use
        elif lost > 0.15 and 1 in duties:
            assert state == "failed", use
    assert states == {"held", "failed"}


# Two hosts of a lab on two cores, each with a rank and gloo's threads.
QUIET = core_use(2, busy=1.9, by_job=0.94, wanted=[0.88, 0.24], waited=0.14)
CROWDED = core_use(2, busy=2, by_job=0.5, wanted=[0.9, 0.3], waited=0.48)


@pytest.mark.parametrize(
    ("uses", "state"),
    [
        ([QUIET, QUIET], "held"),
        ([QUIET, QUIET | {"machine": "another"}], "failed"),  # then the rest of the work is a stranger's
        ([CROWDED, CROWDED], "failed"),
        ([CROWDED | {"by_helpers": 0.5}] * 2, "held"),
        ([CROWDED | {"throttled": 0.48}] * 2, "held"),
        ([QUIET | {"by_job": 0.78, "busy": 1.82, "idle": 0.18, "waited": 0.25}] * 2, "failed"),  # brief work
        ([CROWDED | {"seconds": 0.03}] * 2, "held"),  # less than the kernel's counts can show
        ([QUIET | {"busy": 1.7, "stolen": 0.2, "by_job": 0.85}] * 2, "failed"),
    ],
)
def test_what_counts_as_other_work(uses, state):
    assert cores_check(*uses)["state"] == state


def test_the_cause_and_the_way_on_are_named_and_sharing_on_purpose_is_a_warning():
    said = "node0, node1: other processes took 1.0 of 2 cores, and held the job up for 48% of the time"
    assert cores_check(CROWDED, CROWDED)["detail"].startswith(said)
    assert cores_check(CROWDED, CROWDED)["detail"].endswith("give --shared-cores")
    meant = cores_check(CROWDED, CROWDED, shared_cores=True)
    assert (meant["state"], meant["detail"]) == ("warning", said)
    assert "hypervisor" in cores_check(core_use(busy=1, by_job=1, wanted=[1], stolen=0.3))["detail"]


def links_state(at=105, timeouts=0, seconds=0, flaps=0, **condition):
    """Judge steps from 100 s to 110 s, with one sample that saw something."""
    silences = [{"peer": "b", "timeouts": timeouts, "seconds": seconds}] if timeouts else []
    before = {"carrier_changes": 2, "timeouts": 0, "silences": []}
    seen = {"carrier_changes": 2 + flaps, "timeouts": 50, "silences": silences}
    lines = [sample(at - 0.5, links=before), sample(at, links=seen)]
    for line in lines:
        line["conditions"][0] |= condition
    evidence = Evidence(lines, "socket", 1, 2, logged_steps=Steps.of(step_lines({"ms": 10_000})))
    return CHECKS["links_up"].results(evidence)[0]["state"]


@pytest.mark.parametrize(
    ("seen", "state"),
    [
        ({"timeouts": 2, "seconds": 0.8}, "failed"),
        ({"timeouts": 4, "seconds": 5, "at": 99}, "held"),
        ({"timeouts": 4, "seconds": 5, "at": 112}, "failed"),
        ({"timeouts": 4, "seconds": 5, "at": 116}, "held"),
        ({"flaps": 2}, "failed"),
        ({"flaps": 2, "at": 111}, "held"),
        ({"timeouts": 2, "seconds": 0.8, "value": 10**6}, "held"),  # a packet may take half a second
        ({"timeouts": 3, "seconds": 2, "kind": "loss", "value": 1}, "held"),
        ({"timeouts": 4, "seconds": 4, "kind": "loss", "value": 1}, "failed"),
        ({"timeouts": 6, "seconds": 20, "kind": "loss", "value": 20}, "held"),
        ({"timeouts": 4, "seconds": 4, "kind": "ip", "bytes": 99, "dropped_bytes": 1}, "held"),
        ({"timeouts": 6, "seconds": 20, "kind": "ip", "bytes": 99, "dropped_bytes": 1}, "failed"),
    ],
)
def test_an_outage_counts_during_the_steps_and_beyond_what_the_conditions_explain(seen, state):
    assert links_state(**seen) == state


@pytest.mark.parametrize(("has_target", "state"), [(False, "held"), (True, "failed")])
def test_a_freeze_in_the_warm_up_counts_only_on_the_way_to_a_target(has_target, state):
    steps = step_lines({"ms": 5000, "phase": "warmup"}, {"ms": 100})
    frozen = sample(103, core_spells=[{"began": 102, "ended": 103, "frozen": True}])
    evidence = Evidence([frozen], None, 2, 1, logged_steps=Steps.of(steps), has_target=has_target)
    assert CHECKS["never_frozen"].results(evidence)[0]["state"] == state
