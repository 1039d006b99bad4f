"""A step's samples were declared, or two accounts of them agree."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import THROUGHPUT, Doubt, WholeRunCheck, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.global_batch import global_batch


class BatchKnown(WholeRunCheck):
    claim = "a step's samples were declared, or the samplers and the models agree on them"
    order = 5

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        batch = global_batch(evidence)
        if isinstance(batch, str):
            yield withheld(THROUGHPUT, batch)
        counts = [result["background_samples_per_step"] for result in evidence.results.values()]
        if evidence.job["background"] and evidence.timed_ranks and None in counts:
            yield withheld(
                ("background_samples_per_step",),
                "the background command's samples are unknown; wrap its loop in bpfkit.steps(samples=...)",
            )
