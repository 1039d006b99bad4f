"""The share of packets that are lost between two hosts, in each direction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.format import counted
from bpfkit.host.conditions.delays import proof
from bpfkit.host.conditions.delays.kind import Delay
from bpfkit.host.conditions.delays.layout import Counts
from bpfkit.host.conditions.delays.quantities import LOSS
from bpfkit.host.conditions.kinds import MOST_HARM, Proof

if TYPE_CHECKING:
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.results import ProvenCondition
    from bpfkit.protocol.samples import Reading

_DEVIATIONS = 6  # chance goes further in about one run of a billion
_TIMEOUT_MS = 200  # the least that TCP waits, beyond a round trip, before it sends a lost packet again


def objection_to_losses(growth: Counts, percent: float, is_uniform: bool) -> str | None:
    expected = growth.packets * percent / 100
    by_chance = _DEVIATIONS * (math.sqrt(expected) + 1)
    # Where the peers' values differ, `percent` is the highest, and so fewer may be lost.
    if (expected - by_chance if is_uniform else 0) <= growth.lost <= expected + by_chance:
        return None
    lost = f"{growth.lost:,} of {counted(growth.packets, 'packet')} were lost"
    return f"{lost}, which is not {LOSS.unit.format(percent)}"


class Loss(Delay):
    order = 16
    drops_packets = True
    quantity = LOSS
    unit = LOSS.unit
    least_printed = 1e-6

    def measure(self, so_far: Proof, first: Reading, growth: Counts, evidence: Evidence) -> Proof:
        if not growth.packets:
            return so_far
        so_far = so_far._replace(measured=float(f"{100 * growth.lost / growth.packets:.3g}"))
        expected = growth.packets * first["value"] / 100
        if off := objection_to_losses(growth, first["value"], proof.delayed(first)["is_uniform"]):
            return so_far._replace(objections=[*so_far.objections, off])
        if growth.lost:
            return so_far
        never = f"the packet loss never mattered: it hit none of {counted(growth.packets, 'packet')}"
        missed_ms = expected * (_TIMEOUT_MS + proof.latency_among(evidence.samples[0]["conditions"]))
        run_ms = 1000 * (evidence.samples[-1]["time"] - evidence.samples[0]["time"])
        if missed_ms <= MOST_HARM * run_ms:
            return so_far._replace(warnings=[never])
        return so_far._replace(
            doubts=[f"{never}, so the times hold nothing of what a loss costs; run more --steps"]
        )

    def methods(self, to_value: str) -> str:
        return f"The packet loss in each direction was set{to_value}, with each packet lost independently."

    def caveat(self, proven: Sequence[ProvenCondition]) -> str:
        return f"Packets were dropped at their receiver, by {self.made_with(proven)}."
