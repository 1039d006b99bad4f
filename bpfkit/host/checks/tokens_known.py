"""The tokens that a job has declared add up to those of a step."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs import tokens


class TokensKnown(WholeRunCheck):
    claim = "a step's tokens were declared, and nothing speaks against them"
    order = 6

    def applies(self, evidence: RunEvidence) -> bool:
        return tokens.are_declared(evidence)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        if isinstance(why := tokens.tokens_per_step(evidence), str):
            yield withheld(("tokens_per_s",), why)
