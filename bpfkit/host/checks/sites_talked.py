"""The job's traffic crossed between the sites. No one host can tell: in a ring, few send across."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, warning
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.links import BANDWIDTH, NEXT_TO_NOTHING_BYTES
from bpfkit.host.evidence import RunEvidence


class SitesTalked(WholeRunCheck):
    claim = "the job's traffic crossed between the sites"

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(_counts(evidence))

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        if max(_counts(evidence)) < NEXT_TO_NOTHING_BYTES:
            yield warning("the limit between the sites never mattered: almost no bytes went through it")


def _counts(evidence: RunEvidence) -> list[int]:
    return [
        proven.get("bytes", 0)
        for result in evidence.results.values()
        for proven in result["conditions"]
        if "by_site" in proven and kind_named(proven["kind"]).quantity == BANDWIDTH
    ]
