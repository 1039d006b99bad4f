"""The bytes that the hosts counted in the steps can be told from the traffic of others."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs import sent_bytes


class BytesOwn(WholeRunCheck):
    claim = "the job's connections account for the bytes of its steps"
    order = 7

    def applies(self, evidence: RunEvidence) -> bool:
        return sent_bytes.are_counted(evidence)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        if isinstance(why := sent_bytes.sent_bytes_per_step(evidence), str):
            yield withheld(("sent_bytes_per_step",), why)
