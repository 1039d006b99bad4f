"""How long a host waits for a controller that may have died."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from bpfkit.common.defaults import GRACE_S
from bpfkit.errors import Problem

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings


def grace_s(host: HostSettings) -> float:
    return float(host.get("grace_s") or GRACE_S)


def refuse_if_late(host: HostSettings, sent: float) -> None:
    """Refuse a change that was sent too long ago. An Ansible worker can outlive a cancel, and bring one."""
    if time.time() > sent + grace_s(host):
        raise Problem("the change was refused: it arrived too late", "try again")
