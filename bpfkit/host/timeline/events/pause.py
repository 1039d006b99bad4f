"""`pause HOST for TIME`: the host's part of the job is stopped, and then goes on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.host.timeline.events import EventSort

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event


class Pause(EventSort):
    example = "pause node2 for 5s"
    order = 20
    needs_duration = True

    def is_fault(self, word: str, value: float | None) -> bool:
        return True

    def action(self, event: Event) -> Action:
        return {"running_share": 0}
