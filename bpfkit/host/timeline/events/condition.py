"""`bandwidth 50mbit`, `latency 80ms for 10s` and the like: a network condition takes another value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.format import format_rate
from bpfkit.common.parse import OUTAGE_BPS
from bpfkit.errors import InputError
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.delays.layout import Counts
from bpfkit.host.conditions.delays.proof import late_ms
from bpfkit.host.conditions.delays.quantities import LATENCY, LOSS
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.kinds.loss import objection_to_losses
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.timeline.events import EventSort, Finding, Operands

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event, Happening

_OVERSHOOT = 1.1


class Condition(EventSort):
    example = "bandwidth 50mbit"
    order = 50

    @property
    def words(self) -> Sequence[str]:
        return [quantity.key for quantity in quantities() if quantity.is_of_links]

    def read(self, word: str, operands: Sequence[str]) -> Operands:
        quantity = next(quantity for quantity in quantities() if quantity.key == word)
        if not operands:
            raise InputError(f"{word} takes a value, as in '{word} {quantity.example}'")
        value = quantity.parse(" ".join(operands)) or None
        return Operands(None, value, quantity.unit.as_typed(value) if value else quantity.unset)

    def is_fault(self, word: str, value: float | None) -> bool:
        return (word, value) in ((BANDWIDTH.key, OUTAGE_BPS), (LOSS.key, 100))

    def action(self, event: Event) -> Action:
        return {"condition": event["name"]}

    def prove(self, event: Event, began: Happening, ended: Happening | None) -> Finding:
        """A bandwidth's `measured` is the mean rate through it, which is lower if the job sent less."""
        value, seen = event["value"], ended["seen"] if ended else {}
        if not value or not seen.get("seconds"):
            return Finding()
        if event["name"] == BANDWIDTH.key:
            rate = round(8 * seen["bytes"] / seen["seconds"])
            allowed = _OVERSHOOT * value / 8 * seen["seconds"] + 4 * Bucket(round(value)).size_bytes
            return Finding(rate, f"{format_rate(rate)} went through it" if seen["bytes"] > allowed else None)
        growth = Counts(packets=int(seen["packets"]), lost=int(seen["lost"]), late_s=seen["late_s"])
        objection = f"its queue dropped {seen['overflowed']:g} packets" if seen["overflowed"] else None
        if not growth.packets:
            return Finding(None, objection)
        if event["name"] == LOSS.key:
            lost_pct = float(f"{100 * growth.lost / growth.packets:.3g}")
            return Finding(lost_pct, objection or objection_to_losses(growth, value, is_uniform=True))
        added_ms = late_ms(growth) if event["name"] == LATENCY.key else 0
        return Finding(round(began["seen"]["read_back"] + added_ms, 2), objection)
