from bpfkit.records.results import first_failure
from tests.harness.shapes import failure, job_state, recorded_host


def test_the_first_failure_is_found_on_a_common_clock():
    hosts = [recorded_host("ahead", clock_offset_s=60), recorded_host("right", clock_offset_s=0)]
    states = {"ahead": job_state(failure=failure(time=159)), "right": job_state(failure=failure(time=100))}
    assert first_failure(states, hosts)["host"] == "ahead"
