import pytest

from bpfkit.records.results import first_failure
from tests.harness import judging
from tests.harness.shapes import failure, job_state, recorded_host


def result_of(*ranks):
    """Combine the logs of ranks on a host each. A log has each step's milliseconds and samples."""
    logs = (judging.step_lines(*({"ms": ms, "samples": samples} for ms, samples in steps)) for steps in ranks)
    return judging.result_of(*(judging.host_result(({}, lines)) for lines in logs))


def test_work_that_comes_every_eighth_step_counts():
    result = result_of(([(10, 32)] * 7 + [(410, 32)]) * 5)
    assert (result["step_ms"], result["mean_step_ms"]) == (10, 60)
    assert result["samples_per_s"] == pytest.approx(40 * 32 / 2.4, abs=0.01)


def test_batches_of_different_sizes_are_added_up_and_the_slowest_rank_sets_the_time():
    result = result_of([(100, 10), (100, 10), (100, 100)], [(100, 20), (100, 20), (200, 20)])
    assert result["samples_per_s"] == pytest.approx(180 / 0.4, abs=0.01)


def test_throughput_is_withheld_if_a_step_has_no_count():
    result = result_of([(100, 10), (100, None)], [(100, 10), (100, 10)])
    assert (result["mean_step_ms"], result["samples_per_s"]) == (100, None)


def test_the_first_failure_is_found_on_a_common_clock():
    hosts = [recorded_host("ahead", clock_offset_s=60), recorded_host("right", clock_offset_s=0)]
    states = {"ahead": job_state(failure=failure(time=159)), "right": job_state(failure=failure(time=100))}
    assert first_failure(states, hosts)["host"] == "ahead"
