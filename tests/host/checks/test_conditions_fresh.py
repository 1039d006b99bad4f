import pytest

from bpfkit.host.checks.conditions_fresh import ConditionsFresh
from bpfkit.host.evidence import Evidence
from tests.harness.judging import objections
from tests.harness.shapes import sample


def unproven(last_read_at, **reading):
    """The job was last seen running at 100 s, and its container took until 110 s to remove."""
    samples = [sample(0), sample(100), sample(110, last=True)]
    for line in samples:
        line["conditions"][0] |= {"observed": min(line["time"], last_read_at), **reading}
    return objections(ConditionsFresh().results(Evidence(samples, None, steps=10, host_count=2)))


def test_a_reading_at_the_jobs_end_is_fresh_however_long_clearing_up_takes():
    assert unproven(100.2) == []


@pytest.mark.parametrize("run", ["r", None])
def test_a_limit_that_was_last_read_in_mid_run_is_unproven(run):
    (objection,) = unproven(97, run=run)
    assert objection.startswith("the tc limit is unproven")


def test_a_clock_that_was_set_by_hand_is_read_only_now_and_then():
    by_hand = {"kind": "gpu_clock", "gpu": 0, "run": None, "bytes": None}
    assert unproven(90, **by_hand) == []
    assert len(unproven(20, **by_hand)) == 1
