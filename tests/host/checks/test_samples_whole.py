from bpfkit.host.checks import CHECKS
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.judgement import judge
from tests.harness.judging import objections
from tests.harness.shapes import sample

MB = 10**6
FIRST, MIDDLE, LAST = sample(0), sample(1, MB), sample(2, 2 * MB, last=True)
ASKED = FIRST["conditions"]


def gaps(samples, at_start, host_count=2):
    evidence = Evidence(samples, None, 10, host_count, has_ended=True, at_start=at_start)
    return objections(CHECKS["samples_whole"].results(evidence))


def test_missing_samples_are_a_reason_only_under_a_condition():
    assert gaps([FIRST, MIDDLE, LAST], ASKED) == []
    assert "were removed" in gaps([], ASKED)[0]
    assert "were removed" in gaps([MIDDLE, LAST], [])[0]
    assert "stop early" in gaps([FIRST, MIDDLE], ASKED)[0]
    assert gaps([], []) == gaps([], ASKED, host_count=1) == []


def test_the_other_checks_do_without_the_first_sample():
    assert objections(judge(Evidence([MIDDLE, LAST], None, 10, 2))["checks"]) == []
