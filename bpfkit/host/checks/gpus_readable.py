"""The job's GPUs answered whenever they were asked."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.evidence import Evidence


class GpusReadable(EachHostCheck):
    claim = "the GPUs answered whenever they were asked"
    order = 20

    def applies(self, evidence: Evidence) -> bool:
        return evidence.has_gpus

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        faults = [sample["gpu_fault"] for sample in evidence.samples if "gpu_fault" in sample]
        if faults:
            yield failed(f"the GPUs could not be read: {faults[0]}")
