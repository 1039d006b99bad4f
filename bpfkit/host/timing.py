"""How long a host waits for a controller that may have died."""

from __future__ import annotations

import time

from bpfkit.host.base import Json, Problem

GRACE_S = 60


def grace_s(request: Json) -> float:
    return float(request["host"].get("grace_s") or GRACE_S)


def refuse_if_late(request: Json) -> None:
    """An Ansible worker can outlive a cancel, and bring its change long after anybody wants it."""
    if time.time() > request["sent"] + grace_s(request):
        raise Problem("the change was refused: it arrived too late; try again")
