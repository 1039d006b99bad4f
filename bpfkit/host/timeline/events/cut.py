"""`cut HOST for TIME`: nothing passes between that host and the job's others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.host.timeline.events import EventSort

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event


class Cut(EventSort):
    example = "cut node2 for 5s"
    order = 40
    needs_duration = True
    is_fault = True

    def action(self, event: Event) -> Action:
        return {"condition": self.name}
