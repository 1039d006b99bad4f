"""Each event happened, by what the hosts read back."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import format_milliseconds
from bpfkit.host.checks import Doubt, WholeRunCheck, failed, warning
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.timeline.recovery import verdicts_of

_NOTABLY_LATE_S = 0.5
_MOST_TOLD = 3


class EventsHappened(WholeRunCheck):
    claim = "each event happened"
    order = 5

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(verdicts_of(evidence))

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        verdicts = verdicts_of(evidence)
        objections = [objection for verdict in verdicts for objection in verdict["objections"]]
        yield from map(failed, objections[:_MOST_TOLD])
        if len(objections) > _MOST_TOLD:
            yield failed(f"so it was {len(objections) - _MOST_TOLD} more times")
        late_s, what = max(
            ((event["happened_s"] or 0) - (event["asked_s"] or 0), event["what"])
            for event in (verdict["event"] for verdict in verdicts)
        )
        if late_s > _NOTABLY_LATE_S:
            yield warning(
                f"'{what}' came {format_milliseconds(1000 * late_s)} late, and is booked as it came"
            )
