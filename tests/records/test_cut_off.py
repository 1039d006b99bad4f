"""What the record says of a run whose Slurm job has ended."""

import pytest

from bpfkit.records.record import whole_job
from bpfkit.records.results import add_results, is_final
from tests.harness import judging
from tests.harness.shapes import failure, recorded_host, run_record

WHY = "Slurm job 7 was cancelled"


def record_of(*hosts, time=1000):
    record = run_record("r", [recorded_host("a"), recorded_host("b")], job=whole_job({}))
    add_results(record, dict(zip("ab", hosts, strict=False)), {"why": WHY, "time": time})
    return record


def ended(reason, exit_code, at, **fields):
    return judging.host_result({}, reason=reason, exit_code=exit_code, ended=at, **fields)


def crashed(at, exit_code=1):
    return ended("failed", exit_code, at, failure=failure(time=at, exit_code=exit_code))


@pytest.mark.parametrize("time", [1000, None])
def test_a_rank_that_fails_because_its_peer_was_killed_is_not_the_cause(time):
    result = record_of(crashed(999.9), crashed(1000.2, 137), time=time)["result"]
    assert (result["state"], result["failure"], result["reasons"][0]) == ("cancelled", None, WHY)


@pytest.mark.parametrize("time", [1000, None])
def test_a_run_that_had_finished_stays_finished(time):
    result = record_of(ended("finished", 0, 999), ended("finished", 0, 999), time=time)["result"]
    assert result["state"] == "finished" and WHY not in result["reasons"]


def test_a_run_that_was_killed_long_before_stays_failed():
    result = record_of(crashed(500, 137), crashed(501))["result"]
    assert result["state"] == "failed" and WHY not in result["reasons"]


def test_a_crash_that_left_the_others_hanging_until_the_end_is_kept():
    result = record_of(crashed(500), ended("stopped", 143, 1001))["result"]
    assert (result["state"], result["failure"]["host"], result["reasons"][0]) == ("failed", "a", WHY)


def test_hosts_that_can_no_longer_be_asked_have_ended():
    record = record_of()
    assert is_final(record) and record["result"]["reasons"] == [WHY]
