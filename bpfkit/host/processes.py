"""Tells processes apart, also after their id is reused, and starts ones that outlive the login."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.boot import boot_id
from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host.tools import attempt

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import ProcessId

_POLL_S = 0.05
_SETS_UP_WITHIN_S = 60


def stat(pid: int) -> list[str]:
    """Read the fields of /proc/PID/stat from the state on. The name before them may hold anything."""
    return read_if_there(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _started(pid: int) -> str | None:
    if os.path.isdir("/proc/self"):
        fields = stat(pid)
        # A process shows as a zombie while one of its other threads calls exec, as in Apptainer's start.
        return fields[19] if fields and (fields[0] != "Z" or int(fields[17]) > 1) else None
    state, _, started = attempt(["ps", "-o", "state=,lstart=", "-p", str(pid)]).out.strip().partition(" ")
    return started.strip() if state and not state.startswith("Z") else None


def identify(pid: int) -> ProcessId:
    return {"pid": pid, "started": _started(pid), "boot": boot_id()}


def nobody() -> ProcessId:
    return {"pid": 0, "started": None, "boot": boot_id()}


def is_alive(process: ProcessId) -> bool:
    return process["started"] is not None and identify(process["pid"]) == process


def pause_while_alive(process: ProcessId, seconds: float) -> None:
    """Sleep for at most this long, and wake when the process ends. Polling would take from a job's cores."""
    try:
        handle = os.pidfd_open(process["pid"])
    except (AttributeError, OSError):  # it has ended, or this is before Python 3.9 or Linux 5.3
        time.sleep(min(seconds, _POLL_S) if is_alive(process) else 0)
        return
    try:
        if is_alive(process):  # else the id is another process's by now
            select.select([handle], [], [], seconds)
    finally:
        os.close(handle)


def owner_of(pid: int) -> int | None:
    """Find a process's user id. None for one that has ended or that is hidden from us."""
    if _started(pid) is None:
        return None
    for line in read_if_there(f"/proc/{pid}/status").splitlines():
        if line.startswith("Uid:"):
            return int(line.split()[1])
    return None


def run_of(pid: int) -> str | None:
    """Find the bpfkit run that a process belongs to, as far as we may read."""
    while pid > 1:
        for variable in read_if_there(f"/proc/{pid}/environ").split("\0"):
            if variable.startswith("BPFKIT_RUN="):
                return variable.partition("=")[2]
        fields = stat(pid)
        pid = int(fields[1]) if fields else 0
    return None


def kill_session(leader: ProcessId) -> None:
    """Kill a session's early members. Later ones may be a stranger's, if the leader's id was reused."""
    if leader["boot"] != boot_id() or not (leader["started"] or "").isdigit():
        return
    latest = int(str(leader["started"])) + _SETS_UP_WITHIN_S * os.sysconf("SC_CLK_TCK")
    for pid in map(int, filter(str.isdigit, list_folder("/proc"))):
        fields = stat(pid)
        if fields and int(fields[3]) == leader["pid"] and int(fields[19]) <= latest:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def detach(work: Callable[[], None]) -> int:
    """Go on with `work` in a copy of this process that holds none of the login's descriptors."""
    pid = os.fork()
    if pid:
        return pid
    try:
        os.setsid()
        os.chdir("/")
        nowhere = os.open(os.devnull, os.O_RDWR)
        # Pointed away rather than closed: the parent's file objects still hold these numbers.
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {nowhere}:
            os.dup2(nowhere, descriptor, inheritable=descriptor < 3)
        work()
    finally:
        os._exit(0)


def leave_the_login_session() -> None:
    """Move out of the cgroups whose processes all get killed: a Slurm step's, and a login's under systemd."""
    has_systemd = os.path.isdir("/run/systemd/system")
    memberships = read_if_there("/proc/self/cgroup").splitlines()
    for mount in map(str.split, read_if_there("/proc/self/mountinfo").splitlines()):
        kind, options = mount[-3], mount[-1].split(",")
        for _, controllers, path in (line.split(":", 2) for line in memberships):
            is_here = (
                kind == "cgroup" and controllers.split(",")[0] in options
                if controllers
                else kind == "cgroup2"
            )
            is_systemds = has_systemd and controllers in ("", "name=systemd")
            if is_here and (is_systemds or "/slurm" in path):
                with suppress(OSError), open(f"{mount[4]}/cgroup.procs", "r+") as members:
                    members.write(str(os.getpid()))
