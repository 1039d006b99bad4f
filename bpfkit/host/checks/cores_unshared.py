"""The job had its hosts' cores to itself."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, unchecked, warning
from bpfkit.host.evidence import RunEvidence

# Either is more than what daemons and our own sampling take.
_NOTABLE_CORES = 0.75
_NOTABLE_SHARE = 0.15


class CoresUnshared(WholeRunCheck):
    claim = "other processes left the cores to the job"
    order = 35

    def applies(self, evidence: RunEvidence) -> bool:
        return any(rank["measured_steps"] for seen in evidence.results.values() for rank in seen["ranks"])

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        uses = {name: use for name, result in evidence.results.items() if (use := result["core_use"])}
        if len(uses) < len(evidence.results):
            yield unchecked("the cores were not sampled twice while steps were measured")
            return
        for machine in dict.fromkeys(use["machine"] for use in uses.values()):
            hosts = {name: use for name, use in uses.items() if use["machine"] == machine}
            cores = max(use["cores"] for use in hosts.values())
            others = min(use["busy"] for use in hosts.values()) - sum(use["by_job"] for use in hosts.values())
            if others >= min(_NOTABLE_CORES, _NOTABLE_SHARE * cores):
                yield warning(
                    f"{', '.join(hosts)}: other processes took {others / cores:.0%} of the cores "
                    f"({others:.1f} of {cores})"
                )
