"""Wakes those of bpfkit's own processes that a signal has stopped. A job's ranks are never woken.

Each of them then does what it would have done: it ends, clears up after its job, or undoes its change.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import processes
from bpfkit.host.channel import MARK

if TYPE_CHECKING:
    from bpfkit.host.jobs.folders import RunFolder
    from bpfkit.protocol.hosts import HostSettings, Nothing, Outcome
    from bpfkit.protocol.jobs import Started


def wake_programs(host: HostSettings, request: Nothing) -> Outcome:
    return {"changed": wake_copies()}


def wake_copies() -> bool:
    """Wake the copies of the host program that we may signal. Monitors and watchers are among them."""
    return _wake((int(name) for name in list_folder("/proc") if name.isdigit()), MARK.decode())


def wake_for_run(folder: RunFolder, started: Started) -> None:
    """Wake a run's launcher and monitor, and leave word of that."""
    first, monitor = started["process"]["pid"], started.get("monitor")
    below = read_if_there(f"/proc/{first}/task/{first}/children").split()  # a container begins with an init
    if _wake([first, *map(int, below)], folder.launch_file):
        folder.add_notice("the job's launcher had been stopped by a signal, and was woken")
    if monitor and _wake([monitor["pid"]], MARK.decode()):
        folder.add_notice("the job's monitor had been stopped by a signal, and was woken")


def _wake(pids: Iterable[int], in_command: str) -> bool:
    has_woken = False
    for pid in pids:
        if processes.stat(pid)[:1] == ["T"] and in_command in read_if_there(f"/proc/{pid}/cmdline"):
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)
                has_woken = True
    return has_woken
