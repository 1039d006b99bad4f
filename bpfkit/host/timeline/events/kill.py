"""`kill HOST`: SIGKILL for the host's part of the job. With `for`, it is not restarted any sooner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.host.timeline.events import EventSort

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event


class Kill(EventSort):
    example = "kill node2"
    order = 10

    def is_fault(self, word: str, value: float | None) -> bool:
        return True

    def action(self, event: Event) -> Action:
        return {"kills": True}
