"""The job gave the metrics that its settings name, and its time to the target means what it says."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import listed
from bpfkit.host.checks import Doubt, WholeRunCheck, failed, warning
from bpfkit.host.evidence import RunEvidence


class MetricsGiven(WholeRunCheck):
    claim = "the job gave each metric that was asked for"
    order = 4

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.job["metrics"] or evidence.job["until"])

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        job, results = evidence.job, evidence.results.values()
        given = listed(name for result in results for name in result["metrics"]) or "none"
        for name in evidence.missing_metrics:
            if name in job["metrics"]:
                yield failed(
                    f"the pattern of the metric {name}, {job['metrics'][name]!r}, never matched a number "
                    "in the job's output; see `bpfkit logs`"
                )
            else:
                yield failed(
                    f"--until names the metric {name}, which the job never gave (it gave {given}); "
                    "call bpfkit.log in the script, or give --metric"
                )
        if not any(result["reached"] for result in results):
            return
        if not any(result["ranks"] for result in results):
            yield warning("bpfkit saw no step, so the time to the target includes the job's start-up")
        elif job["profiler"]:
            yield warning("the time to the target includes the cost of any steps that were profiled by then")
