"""Each condition really acted on the job, by the proof of its kind."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Check
from bpfkit.host.evidence import Evidence


class ConditionsEffective(Check):
    order = 60

    def objections(self, evidence: Evidence) -> Iterator[str]:
        for kind, readings in evidence.conditions():
            yield from kind.prove(readings, evidence).objections
