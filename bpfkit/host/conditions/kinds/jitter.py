"""How far the latency varies from packet to packet."""

from __future__ import annotations

from bpfkit.host.conditions.delays.kind import Delay
from bpfkit.host.conditions.delays.quantities import JITTER


class Jitter(Delay):
    order = 15
    quantity = JITTER
    unit = JITTER.unit
    least_printed = 0.1

    def methods(self, to_value: str) -> str:
        return (
            f"The jitter was set{to_value}: each direction's delay was drawn uniformly within half of that "
            "around its mean. Within a burst it drifted between draws, so that no packet overtook another."
        )
