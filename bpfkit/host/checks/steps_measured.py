"""There is a measurement, and nothing from outside cut it short."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, failed, unchecked
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.state import TERMINATED


class StepsMeasured(WholeRunCheck):
    claim = "steps were measured, and the job ended as it was meant to"
    order = 2

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        results = evidence.results.values()
        has_failure = any(result["failure"] for result in results)  # which is a reason of its own
        stopped = {name: seen for name, seen in evidence.results.items() if seen["reason"] == "stopped"}
        terminated = [
            name
            for name, seen in stopped.items()
            if seen["exit_code"] == TERMINATED and not seen["was_told_to_stop"]
        ]
        if terminated and not has_failure:
            yield failed(f"a SIGTERM that was not bpfkit's ended the job on {', '.join(terminated)}")
        elif any(rank["measured_steps"] for result in results for rank in result["ranks"]):
            return
        elif stopped and not has_failure:
            yield failed("nothing was measured: the job was stopped before its first measured step")
        else:
            yield unchecked("no step was measured")
