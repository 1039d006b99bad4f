"""The job had its GPUs to itself."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host import nvidia
from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.evidence import Evidence


class GpusUnshared(Disturbance, EachHostCheck):
    claim = "no other process used the job's GPUs"
    order = 30

    def applies(self, evidence: Evidence) -> bool:
        return evidence.has_gpus

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        seen_before: set[int] = set()
        for strangers in (sample["strangers"] for sample in evidence.samples if "strangers" in sample):
            for user in strangers:
                # One of the job's own processes looks unknown for a moment as it ends.
                if user["uid"] is not None or user["pid"] in seen_before:
                    yield failed(f"a stranger's process shared a GPU: {nvidia.describe_user(user)}")
            seen_before = {user["pid"] for user in strangers}
