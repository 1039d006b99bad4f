"""A run under conditions was sampled from its start to its end."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Check
from bpfkit.host.evidence import Evidence


class SamplesWhole(Check):
    order = 10

    def objections(self, evidence: Evidence) -> Iterator[str]:
        had_conditions = evidence.conditions() or any(map(evidence.bears_on_the_job, evidence.at_start))
        if not evidence.has_ended or not had_conditions:
            return
        if not evidence.samples or "run" not in evidence.samples[0]:
            yield "its conditions are unproven: samples were removed from $BPFKIT_OUT/samples.jsonl"
        elif not evidence.samples[-1].get("last"):
            yield "its conditions are unproven: the samples stop early (a killed monitor, or a full disk)"
