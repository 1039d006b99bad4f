import pytest

from bpfkit.records.results import first_failure
from tests.harness import judging
from tests.harness.shapes import failure, job_state, recorded_host


def result_of(*ranks):
    """Combine the logs of ranks on a host each. A log has each step's milliseconds and samples."""
    told = ([{"ms": ms, "samples": n, "basis": n and "declared"} for ms, n in steps] for steps in ranks)
    logs = (judging.step_lines(*steps) for steps in told)
    return judging.result_of(*(judging.host_result(({}, lines)) for lines in logs))


def test_work_that_comes_every_eighth_step_counts():
    result = result_of(([(10, 32)] * 7 + [(410, 32)]) * 5)
    assert (result["step_ms"], result["mean_step_ms"]) == (10, 60)
    assert result["samples_per_s"] == pytest.approx(40 * 32 / 2.4, abs=0.01)


def test_batches_of_different_sizes_are_added_up_and_the_slowest_rank_sets_the_time():
    result = result_of([(100, 10), (100, 10), (100, 100)], [(100, 20), (100, 20), (200, 20)])
    assert result["samples_per_s"] == pytest.approx(180 / 0.4, abs=0.01)


@pytest.mark.parametrize(("group_size", "mean_step_ms"), [(2, 100), (None, 150)])
def test_a_rank_that_ends_its_warm_up_early_does_not_slow_its_group(group_size, mean_step_ms):
    warm_up = {"ms": 100, "phase": "warmup"}
    early = judging.step_lines(warm_up, {"ms": 100}, {"ms": 200})
    late = judging.step_lines(warm_up | {"pause_ms": 100}, {"ms": 100}, {"ms": 100})
    hosts = (judging.host_result((judging.rank_info(group_size), lines)) for lines in (early, late))
    assert judging.result_of(*hosts)["mean_step_ms"] == mean_step_ms


def test_a_run_without_measured_steps_says_how_to_get_them():
    assert "bpfkit.steps()" in judging.result_of(judging.host_result())["samples_withheld"]
    warming_up = judging.host_result(({}, judging.step_lines({"ms": 100, "phase": "warmup"})))
    assert "--warmup" in judging.result_of(warming_up)["samples_withheld"]


def test_throughput_is_withheld_if_a_step_has_no_count():
    result = result_of([(100, 10), (100, None)], [(100, 10), (100, 10)])
    assert (result["mean_step_ms"], result["samples_per_s"]) == (100, None)


def test_the_first_failure_is_found_on_a_common_clock():
    hosts = [recorded_host("ahead", clock_offset_s=60), recorded_host("right", clock_offset_s=0)]
    states = {"ahead": job_state(failure=failure(time=159)), "right": job_state(failure=failure(time=100))}
    assert first_failure(states, hosts)["host"] == "ahead"
