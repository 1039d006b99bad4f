"""`bandwidth 50mbit`, `latency 80ms for 10s` and the like: a network condition takes another value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.timeline.events import EventSort, Operands

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event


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

    def action(self, event: Event) -> Action:
        return {"condition": event["name"]}
