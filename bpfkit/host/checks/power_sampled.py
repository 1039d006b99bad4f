"""The GPUs' power was read often enough to tell their energy during the timed steps."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs import energy


class PowerSampled(WholeRunCheck):
    claim = "the GPUs' power was read often enough during the timed steps"
    order = 21

    def applies(self, evidence: RunEvidence) -> bool:
        return energy.has_gpus(evidence.hosts) and bool(evidence.timed_ranks or evidence.job["until"])

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        if isinstance(why := energy.watts_in_steps(evidence), str):
            yield withheld(("energy_j_per_step",), why)
        if isinstance(why := energy.joules_to_target(evidence), str):
            yield withheld(("energy_j_to_target",), why)
