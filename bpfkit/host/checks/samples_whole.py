"""A run under conditions was sampled from its start to its end."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, failed, unchecked
from bpfkit.host.evidence import Evidence


class SamplesWhole(EachHostCheck):
    claim = "the conditions were sampled from the job's start to its end"
    order = 10

    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.conditions()) or any(map(evidence.bears_on_the_job, evidence.at_start))

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        if not evidence.has_ended:
            yield unchecked("the job has not ended")
        elif not evidence.samples or "run" not in evidence.samples[0]:
            yield failed("its conditions are unproven: samples were removed from $BPFKIT_OUT/samples.jsonl")
        elif not evidence.samples[-1].get("last"):
            yield failed(
                "its conditions are unproven: the samples stop early (a killed monitor, or a full disk)"
            )
