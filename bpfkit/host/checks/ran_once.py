"""Each rank's steps are those of one process."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.evidence import RunEvidence


class RanOnce(Disturbance, WholeRunCheck):
    claim = "no rank was restarted"
    order = 1
    passes = False

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        for rank in evidence.ranks:
            if step := rank.account["restarted_after"]:
                yield failed(
                    f"rank {rank.figures['rank']} began to count anew after step {step}: it was restarted, "
                    "as by torchrun --max-restarts, or a second process took itself for that rank"
                )
                return
