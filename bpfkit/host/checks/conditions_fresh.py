"""Each condition was read again at the job's end. Samples only copy what its watcher last wrote down."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import ConditionCheck, Doubt, failed, unchecked
from bpfkit.host.evidence import Evidence

_CLOCK_SLACK_S = 0.5
_ROUTINE_READING_WITHIN_S = 60


class ConditionsFresh(ConditionCheck):
    claim = "each condition was read again at the job's end"
    order = 55

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        if len(evidence.samples) < 2 or not evidence.samples[-1].get("last"):
            yield unchecked("there is no sample of the job's end")
            return
        while_running, last = evidence.samples[-2:]
        for kind, readings in evidence.conditions():
            final = readings[-1]
            if final["observed"] is None or final not in last["conditions"]:
                continue
            # The monitor waits for a closing reading of the run's own conditions, and of those with counters.
            is_awaited = final["run"] == evidence.samples[0].get("run") or final["bytes"] is not None
            allowed_s = _CLOCK_SLACK_S if is_awaited else _ROUTINE_READING_WITHIN_S
            if while_running["time"] - final["observed"] > allowed_s:
                yield failed(
                    f"{kind.title(final.get('gpu'))} is unproven: nothing read it at the job's end "
                    "(its watcher was killed, or a tool hung)"
                )
