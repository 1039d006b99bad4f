import pytest

from bpfkit.host.jobs.measurements import summarise_steps
from bpfkit.records.results import add_results, first_failure
from tests.harness.shapes import failure, job_state, recorded_host, run_record

UNMEASURED = ("energy_j", "clock_mhz", "background_samples_per_step", "transport", "backend", "versions")


def result_of(*ranks):
    """Combine the logs of ranks on a host each. A log has each step's milliseconds and samples."""
    replies = {}
    for rank, steps in enumerate(ranks):
        lines = [{"phase": "measured", "ms": ms, "samples": samples} for ms, samples in steps]
        replies[f"node{rank}"] = job_state(state="exited", reason="finished", exit_code=0) | {
            **dict.fromkeys(UNMEASURED),
            "ranks": [summarise_steps(rank, lines)],
            "conditions": [],
            "reasons": [],
            "rdma_bytes": 0,
        }
    record = run_record("r", [recorded_host(name) for name in replies])
    add_results(record, replies)
    return record["result"]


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
