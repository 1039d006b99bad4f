"""There is a measurement, and nothing from outside cut it short."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import numbered
from bpfkit.host.checks import STEP_TIME, THROUGHPUT, Doubt, WholeRunCheck, failed, warning, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.state import TERMINATED
from bpfkit.host.timeline.recovery import restarts_s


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
            if seen["exit_code"] == TERMINATED and not seen["was_told_to_stop"] and not seen["timed_out"]
        ]
        if terminated and not has_failure:
            yield failed(f"a SIGTERM that was not bpfkit's ended the job on {', '.join(terminated)}")
        elif any(rank["measured_steps"] for result in results for rank in result["ranks"]):
            yield from _blemishes(evidence)
        elif stopped and not has_failure:
            yield failed("nothing was measured: the job was stopped before its first measured step")
        elif has_failure:
            yield withheld(STEP_TIME, "the job failed before its first measured step")
        elif evidence.ranks:
            yield withheld(STEP_TIME, "all steps were warm-up or profiled; raise --steps, or lower --warmup")
        else:
            why = "bpfkit saw no step; if the job has no torch optimizer, wrap its loop in bpfkit.steps()"
            yield withheld(STEP_TIME + THROUGHPUT, why)


def _blemishes(evidence: RunEvidence) -> Iterator[Doubt]:
    """Tell of what went wrong around a measurement that stands."""
    results = evidence.results.values()
    endings = filter(None, (result["ending"] for result in results))
    if crashed := [rank for ending in endings for rank in ending.get("teardown_crashes", [])]:
        yield warning(
            f"{numbered('rank', crashed)} crashed after the last step, and the measurement is whole. "
            "Calling torch.distributed.destroy_process_group() at the end often prevents that"
        )
    infos = {int(rank): info for result in results for rank, info in result["infos"].items()}
    stepped = [rank.figures["rank"] for rank in evidence.ranks]
    behind = sorted(rank for rank in stepped if infos[rank].get("ended_by") != "steps")
    has_finished = all(result["reason"] == "finished" for result in results)
    if 0 < len(behind) < len(stepped) and has_finished and not restarts_s(evidence):
        yield warning(
            f"{numbered('rank', behind)} had taken fewer steps when the others ended the job at --steps"
        )
