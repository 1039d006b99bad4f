"""Time that is added to the round trip between two hosts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.host import network
from bpfkit.host.conditions.delays import layout as layouts
from bpfkit.host.conditions.delays import proof
from bpfkit.host.conditions.delays.kind import Delay, values_by_peer, whole_change
from bpfkit.host.conditions.delays.layout import Counts, Lane
from bpfkit.host.conditions.delays.quantities import JITTER, LATENCY, refuse_jitter_above
from bpfkit.host.conditions.kinds import Proof, kind_named

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Held, Scope
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.results import ProvenCondition
    from bpfkit.protocol.samples import Reading


class Latency(Delay):
    order = 14
    quantity = LATENCY
    unit = LATENCY.unit
    least_printed = 0.1

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PeerSetting]:
        """Also refuse a latency below a jitter that is in force, and stays."""
        settings, layout = super().settings(ask, host, scope), layouts.load()
        change = whole_change(scope)
        changing = [*(one["kind"] for one in change["conditions"]), *change.get("replaces", [])]
        if layout and not any(kind_named(name).quantity == JITTER for name in changing):
            for peer, latency_ms in values_by_peer(settings[layout.interface]).items():
                refuse_jitter_above(layout.lanes.get(peer, Lane()).jitter_ms, latency_ms)
        return settings

    def remarks(self, held: Held, in_force: Sequence[Held]) -> list[str]:
        rate_bps = proof.limit_among(in_force) or network.link_speed_bps(held["interface"])
        cramped = proof.small_buffers(held["value"], rate_bps, network.tcp_buffer_bytes())
        return [*super().remarks(held, in_force), *cramped]

    def measure(self, so_far: Proof, first: Reading, growth: Counts, evidence: Evidence) -> Proof:
        rate_bps = proof.limit_among(evidence.samples[0]["conditions"]) or proof.delayed(first)["link_bps"]
        cramped = proof.small_buffers(first["value"], rate_bps, proof.delayed(first)["tcp_buffer_bytes"])
        measured = round(first["value"] + proof.late_ms(growth), 2) if growth.late_s else None
        return so_far._replace(measured=measured, warnings=list(cramped))

    def describe_measured(self, asked: float, measured: float) -> str:
        return f"at most {self.unit.format(measured)} on average, with the delay line's lateness"

    def methods(self, to_value: str) -> str:
        return (
            f"The latency that was added to the round trip was set{to_value}, half of it in each direction."
        )

    def caveat(self, proven: Sequence[ProvenCondition]) -> str:
        return f"Packets were delayed at their receiver, by {self.made_with(proven)}."
