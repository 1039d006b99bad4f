"""The ranks were one job, and not several that each trained alone."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import counted
from bpfkit.host.checks import Check
from bpfkit.host.evidence import Evidence


class RanksJoined(Check):
    def objections(self, evidence: Evidence) -> Iterator[str]:
        if not evidence.group_sizes:
            return
        # A launcher's own options may change the ranks of a host, but every other host has at least one.
        fewest_ranks = len(evidence.group_sizes) + evidence.host_count - 1
        smallest = min(evidence.group_sizes)
        if smallest < fewest_ranks:
            yield (
                f"the ranks were not one job: one joined a group of only {counted(smallest, 'rank')}. "
                "If a script of yours starts torchrun, use --launch per-host, and leave out --standalone"
            )
