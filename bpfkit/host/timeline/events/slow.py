"""`slow HOST 2x`: the host's part of the job is stopped in short turns, so that it runs half of the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.parse import parse_number
from bpfkit.errors import InputError
from bpfkit.host.timeline.events import EventSort, Finding, Operands

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event, Happening

_MOST = 20
_TOLERANCE = 0.1
_LAST_TURNS_S = 0.05  # which no later turn makes up for


class Slow(EventSort):
    example = "slow node2 2x for 5s"
    order = 30

    def read(self, word: str, operands: Sequence[str]) -> Operands:
        if len(operands) < 2:
            raise InputError(f"slow takes a host and a factor, as in '{self.example}'")
        host, typed = operands[0], "".join(operands[1:])
        factor = parse_number(typed.lower().rstrip("x\u00d7"))
        if not 1 < factor <= _MOST:
            raise InputError(f"the factor of slow is above 1 and at most {_MOST}, and {typed} is not")
        return Operands(host, factor, f"{host} {factor:g}x")

    def action(self, event: Event) -> Action:
        return {"running_share": 1 / (event["value"] or 1)}

    def prove(self, event: Event, began: Happening, ended: Happening | None) -> Finding:
        if ended is None or ended["time"] <= began["time"]:
            return Finding()
        lasted_s = ended["time"] - began["time"]
        ran_s, asked_s = lasted_s - ended["seen"]["stopped_s"], lasted_s / (event["value"] or 1)
        factor = round(lasted_s / max(ran_s, 1e-6), 3)
        is_close = abs(ran_s - asked_s) <= max(_TOLERANCE * asked_s, _LAST_TURNS_S)
        return Finding(factor, None if is_close else f"it slowed the job {factor:.2f} times")
