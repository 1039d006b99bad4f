"""The job gave the metrics that its settings name, no value is lost, and the target's is dated."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import listed
from bpfkit.host.checks import TO_TARGET, Doubt, WholeRunCheck, failed, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.metrics import COLUMN_PREFIX, UNREAD, counted_metrics, reached_target

_TIME = ("time_to_target_s",)
OF_THE_TARGET = {
    "undated": withheld(
        TO_TARGET,
        "the value that met the target has no step or time, as it was not printed through sys.stdout or "
        "sys.stderr of a rank that takes steps; call bpfkit.log, in a loop of bpfkit.steps()",
    ),
    "no origin": withheld(
        TO_TARGET,
        "bpfkit did not see the first step of the rank that met the target, so its clock has no start; "
        "wrap the loop in bpfkit.steps(), and run the job from its beginning",
    ),
    "profiled": withheld(
        _TIME, "a profiler slowed the job before it reached the target; run it without --profile"
    ),
}


class MetricsGiven(WholeRunCheck):
    claim = "the job gave each metric that was asked for, and every value was read"
    order = 4

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.job["metrics"] or evidence.job["until"] or counted_metrics(evidence.results))

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        for name in evidence.missing_metrics:
            yield failed(_why_missing(evidence, name))
        until, reached = evidence.job["until"], reached_target(evidence.results)
        for name, metric in counted_metrics(evidence.results).items():
            if gap := metric.get("gap"):
                figures: tuple[str, ...] = (COLUMN_PREFIX + name,)
                if until and until["metric"] == name and not reached:
                    figures += ("target", *TO_TARGET)
                elif until and until["metric"] == name and reached and reached.get("doubt") == "gap":
                    figures += TO_TARGET
                yield withheld(figures, f"the metric {name} is not whole: {gap['why']}")
        if reached and reached.get("doubt") in OF_THE_TARGET:
            yield OF_THE_TARGET[reached["doubt"]]
        elif until and not reached and _ran_out_of_time_unseen(evidence):
            yield withheld(
                ("target", *TO_TARGET),
                "bpfkit saw no step before the time limit, so the job may have hung; "
                "wrap its loop in bpfkit.steps()",
            )


def _ran_out_of_time_unseen(evidence: RunEvidence) -> bool:
    results = evidence.results.values()
    has_run_out = any(result["ending"] and result["ending"].get("timed_out") for result in results)
    return has_run_out and not any(result["ranks"] for result in results)


def _why_missing(evidence: RunEvidence, name: str) -> str:
    if name not in evidence.job["metrics"]:
        given = listed(counted_metrics(evidence.results)) or "none"
        return (
            f"--until names the metric {name}, which the job never gave (it gave {given}); "
            "call bpfkit.log in the script, or give --metric"
        )
    said = f"the pattern of the metric {name}, {evidence.job['metrics'][name]!r}, never matched"
    accounts = [result.get("output") for result in evidence.results.values()]
    if not all(accounts):
        return f"{said}: {UNREAD}"
    nearest = next(filter(None, (account["nearest"].get(name) for account in accounts if account)), None)
    return f"{said}; the nearest line is {nearest!r}" if nearest else f"{said}, as the job printed nothing"
