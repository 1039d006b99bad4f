import pytest

from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.judgement import judge
from bpfkit.host.jobs.step_table import Steps
from tests.harness.judging import host_result, objections, rank_info, result_of, step_lines
from tests.harness.shapes import held, sample, traffic

MB, GB = 10**6, 10**9


def reasons(*samples):
    return "; ".join(objections(judge(Evidence(list(samples), None, steps=10, host_count=2))["checks"]))


@pytest.mark.parametrize(
    ("kind", "through", "elsewhere", "more", "bypassed"),
    [
        ("mlnx", 29 * GB, 1160 * GB, {}, True),
        ("mlnx", 29 * GB, 10 * GB, {}, True),
        ("mlnx", 29 * GB, GB, {}, False),
        ("tc", 1_450_000, 87 * GB, {}, True),
        ("ip", 1_450_000, 87 * GB, {}, True),
        ("tc", GB, 5 * GB, {}, False),
        ("ip", 2 * MB, 87 * GB, {"nfs": traffic(received_bytes=83 * GB)}, False),
        ("tc", 2 * MB, 87 * GB, {"nfs": traffic(received_bytes=83 * GB)}, True),
        ("tc", 2 * MB, GB, {"data_interface": traffic(sent_bytes=GB + 2 * MB)}, False),
        ("tc", MB // 2, GB, {"data_interface": traffic(sent_bytes=GB + MB // 2)}, True),
    ],
)
def test_a_bypass_is_judged_by_its_share(kind, through, elsewhere, more, bypassed):
    said = reasons(sample(0, kind=kind), sample(60, through, elsewhere, kind, **more))
    assert "went another way" in said if bypassed else not said


def test_a_job_that_sends_next_to_nothing_has_not_bypassed_the_limit():
    said = reasons(sample(0), sample(60, 20_000))
    assert said.startswith("the tc limit never mattered")
    assert "bypassed" not in said


def result_under(samples, data_path="socket"):
    steps = step_lines(*[{"ms": 100, "sent_bytes": MB}] * 10)
    samples[-1]["last"] = True
    evidence = Evidence(
        samples, data_path, steps=10, host_count=2, logged_steps=Steps.of(steps), spans_hosts=True
    )
    return result_of(*[host_result((rank_info(2), steps), evidence=evidence)] * 2)


def assert_time_withheld(result, advice):
    assert result["valid"]
    if advice:
        assert result["mean_step_ms"] is None and advice in result["withheld"]["mean_step_ms"]
    else:
        assert result["mean_step_ms"] == 100


@pytest.mark.parametrize(("kind", "advice"), [("ip", "--limiter tc"), ("tc", None)])
def test_a_policer_gives_no_step_time(kind, advice):
    assert_time_withheld(result_under([sample(0, kind=kind), sample(60, GB, kind=kind)]), advice)


def test_a_mlnx_limit_holds_only_if_the_traffic_is_seen_in_its_class():
    def under_mlnx(counted, **reading):
        samples = [sample(0, kind="mlnx"), sample(60, GB, kind="mlnx")]
        for line, count in zip(samples, (0, counted), strict=True):
            line["conditions"][0] |= {"bytes": count, **reading}
        return result_under(samples, "rdma")

    assert_time_withheld(under_mlnx(GB), "install ethtool")
    assert_time_withheld(under_mlnx(1.02 * GB, counts_by_class=True), None)
    assert "went another way" in under_mlnx(MB, counts_by_class=True)["reasons"][0]


@pytest.mark.parametrize(
    ("percent", "lost", "advice"), [(0.1, 0, "more --steps"), (0.1, 4, None), (0.0001, 0, None)]
)
def test_a_run_that_met_no_loss_has_a_time_only_if_the_missing_ones_would_not_count(percent, lost, advice):
    def at(seconds):
        counts = {"packets": 500 * seconds, "lost": lost * seconds // 10, "overflowed": 0, "late_s": 0}
        line = sample(seconds, seconds * MB)
        line["conditions"][0] |= held(
            "loss", percent, delayed_by="netem", delayed=counts | {"is_uniform": True}
        )
        return line

    assert_time_withheld(result_under([at(0), at(10)]), advice)


@pytest.mark.parametrize(("throttled", "advice"), [(0.02, None), (0.05, "lower --gpu-clock")])
def test_a_throttled_clock_withholds_the_step_once_that_can_be_felt(throttled, advice):
    def at(seconds):
        gpu = {"index": 0, "clock_mhz": 1200, "power_w": 200, "utilization_pct": 99, "throttle": []}
        clock = held("gpu_clock", 1200, resource="GPU-0", gpu=0, run="r", bytes=None, observed=seconds)
        return sample(seconds, conditions=[clock], gpus=[gpu | {"throttled_s": throttled * seconds}])

    assert_time_withheld(result_under([at(seconds) for seconds in range(11)]), advice)


def test_a_slow_reading_is_no_overshoot():
    def saturated(bytes_per_s):
        return [sample(at, at * bytes_per_s, rate=8 * MB, took=0.4 * (at == 1)) for at in range(4)]

    assert reasons(*saturated(MB)) == ""
    assert "it reached" in reasons(*saturated(2 * MB))
