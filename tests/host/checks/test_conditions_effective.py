import pytest

from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.judgement import judge
from tests.harness.judging import objections
from tests.harness.shapes import sample, traffic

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


def test_a_slow_reading_is_no_overshoot():
    def saturated(bytes_per_s):
        return [sample(at, at * bytes_per_s, rate=8 * MB, took=0.4 * (at == 1)) for at in range(4)]

    assert reasons(*saturated(MB)) == ""
    assert "it reached" in reasons(*saturated(2 * MB))
