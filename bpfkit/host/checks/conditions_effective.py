"""Each condition really acted on the job, by the proof of its kind."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import ConditionCheck, Doubt, failed, unchecked, warning
from bpfkit.host.checks._times import times_withheld
from bpfkit.host.evidence import Evidence


class ConditionsEffective(ConditionCheck):
    claim = "each condition acted on the job"
    order = 60

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        for kind, readings in evidence.conditions():
            proof = evidence.proof_of(kind, readings)
            yield from map(failed, proof.objections)
            yield from (times_withheld(evidence, doubt) for doubt in proof.doubts)
            yield from map(warning, proof.warnings)
            if proof.verified is False and not proof.objections:
                yield unchecked(f"{kind.title(readings[0].get('gpu'))} was never read under load")
