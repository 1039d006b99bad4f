"""Each condition stayed as it was, from the run's start to its end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.host.checks import ConditionCheck, Doubt, failed
from bpfkit.host.evidence import Evidence

if TYPE_CHECKING:
    from bpfkit.protocol.samples import Reading, Sample


class ConditionsSteady(ConditionCheck):
    claim = "each condition stayed as it was set"
    order = 50

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        for kind, readings in evidence.conditions():
            for disturbance in _disturbances(readings, evidence.samples):
                yield failed(f"{kind.title(readings[0].get('gpu'))} {disturbance}")


def _disturbances(readings: list[Reading], samples: list[Sample]) -> list[str]:
    found = []
    if drifts := [seen["drift"] for seen in readings if seen["drift"]]:
        found.append(f"was changed mid-run: {drifts[0]}")
    if readings[0] not in samples[0]["conditions"]:
        found.append("was set mid-run")
    elif len(readings) < len(samples):
        found.append("ended mid-run")
    if len({seen["value"] for seen in readings}) > 1:
        found.append("was changed mid-run to another value")
    counts = [seen["bytes"] for seen in readings if seen["bytes"] is not None]
    if not found and counts != sorted(counts):
        found.append("was changed mid-run: it was removed and set again")
    return found
