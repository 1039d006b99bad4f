"""The job's GPUs answered whenever they were asked."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Check
from bpfkit.host.evidence import Evidence


class GpusReadable(Check):
    order = 20

    def objections(self, evidence: Evidence) -> Iterator[str]:
        faults = [sample["gpu_fault"] for sample in evidence.samples if "gpu_fault" in sample]
        if faults:
            yield f"the GPUs could not be read: {faults[0]}"
