"""`cut HOST for TIME`: nothing passes between that host and the job's others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.host.timeline.events import EventSort, Finding

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event, Happening


class Cut(EventSort):
    example = "cut node2 for 5s"
    order = 40
    needs_duration = True

    def is_fault(self, word: str, value: float | None) -> bool:
        return True

    def action(self, event: Event) -> Action:
        return {"condition": self.name}

    def prove(self, event: Event, began: Happening, ended: Happening | None) -> Finding:
        """Give the bytes that it dropped. There may be none, if the job had nothing to send."""
        return Finding(ended["seen"].get("bytes") if ended else None)
