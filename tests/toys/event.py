"""`stutter HOST`: the host's part of the job loses a tenth of its time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.host.timeline.events import EventSort

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event


class Stutter(EventSort):
    example = "stutter node2 for 5s"

    def action(self, event: Event) -> Action:
        return {"running_share": 0.9}
