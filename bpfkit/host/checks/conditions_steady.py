"""Each condition stayed as it was from the run's start to its end, unless the run's timeline changed it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.host.checks import ConditionCheck, Doubt, failed
from bpfkit.host.evidence import Evidence, parts_of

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
    parts = parts_of(readings)
    is_covered = len({seen.get("turn") is None for seen in readings}) > 1  # by a limit that was set by hand
    if is_covered or any(len({seen["value"] for seen in part}) > 1 for part in parts):
        found.append("was changed mid-run to another value")
    counts = ([seen["bytes"] for seen in part if seen["bytes"] is not None] for part in parts)
    if not found and any(grown != sorted(grown) for grown in counts):
        found.append("was changed mid-run: it was removed and set again")
    return found
