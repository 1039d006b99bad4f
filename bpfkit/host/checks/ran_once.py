"""No rank was restarted, except after a fault that was asked for."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.errors import fold
from bpfkit.host.checks import Doubt, WholeRunCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.timeline.recovery import restarts_s, timelines


class RanOnce(Disturbance, WholeRunCheck):
    claim = "no rank was restarted, unless an event had struck the job"
    order = 1
    passes = False

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        told = timelines(evidence)
        anew = next((rank for rank in evidence.ranks if rank.account["restarted_after"]), None)
        restarts = restarts_s(evidence)
        if anew and not (restarts and any(host["verdicts"] or host["restarted"] for host in told.values())):
            rank, step = anew.figures["rank"], anew.account["restarted_after"]
            yield failed(
                f"rank {rank} began to count anew after step {step}: it was restarted, "
                "as by torchrun --max-restarts, or a second process took itself for that rank"
            )
        elif restarts:  # a failure that ends the run is a reason of its own
            firsts = ((name, host["unasked"][0]) for name, host in told.items() if host["unasked"])
            yield from map(failed, fold(firsts))
