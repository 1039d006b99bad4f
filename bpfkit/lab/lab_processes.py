"""Starting, entering and ending the processes that hold a lab's namespaces.

All that the lab starts has the lab's id in its environment. So ending a lab needs no record of what was
started, and a reused process id is never taken for one of ours.
"""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bpfkit.errors import BpfkitError
from bpfkit.lab.lab_plan import SYSTEM_PATH

MARK = "BPFKIT_LAB_ID"
PATIENCE_S = 120
FREEZER = Path("/sys/fs/cgroup/freezer")
_CLIENTS_END_WITHIN_S = 3
_NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]


def environment(lab_id: str, path: str = SYSTEM_PATH) -> dict[str, str]:
    return {MARK: lab_id, "PATH": path, "HOME": "/root", "LANG": "C.UTF-8"}


@dataclass(frozen=True)
class Namespaces:
    """The namespaces of the hub or of one host, held open by their first process."""

    name: str
    lab_id: str
    pid: int

    @classmethod
    def create(cls, name: str, lab_id: str, setup: str = "") -> "Namespaces":
        """Run the shell text `setup` in new namespaces, then leave an init there that outlives us."""
        # Until /proc is mounted anew, it gives the id that the machine knows this process by.
        script = (
            f"read pid _ </proc/self/stat\n{setup}\necho $pid\nexec tini -- sleep infinity >/dev/null 2>&1"
        )
        detach = ["setsid", "--fork", "unshare", *_NAMESPACES, "--fork", "--kill-child", "sh", "-ec", script]
        with subprocess.Popen(
            detach,
            env=environment(lab_id),
            cwd="/",
            umask=0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as starter:
            said = ""
            assert starter.stdout is not None
            for line in starter.stdout:
                if line.strip().isdigit():
                    pid = int(line)
                    break
                said += line
            else:
                raise BpfkitError(f"{name}: could not start: {said.strip()}")
        # A process shows no environment while it is in the middle of an exec.
        wait_until(lambda: _is_init(pid) and _is_marked(pid, lab_id), f"{name}: its init did not start")
        return cls(name, lab_id, pid)

    @property
    def alive(self) -> bool:
        return _is_marked(self.pid, self.lab_id)

    @property
    def root(self) -> Path:
        return Path(f"/proc/{self.pid}/root")

    def run(
        self, script: str, *, check: bool = True, input: str = "", path: str = SYSTEM_PATH
    ) -> subprocess.CompletedProcess[str]:
        if not self.alive:
            raise BpfkitError(f"{self.name} is not running; start the lab again with `bpfkit lab up`")
        result = subprocess.run(
            ["nsenter", f"--target={self.pid}", *_NAMESPACES, "env", f"PATH={path}", "sh", "-c", script],
            env=environment(self.lab_id),
            umask=0o022,
            input=input,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if check and result.returncode != 0:
            said = (result.stderr or result.stdout).strip()
            raise BpfkitError(f"{self.name}: `{script}` exited with {result.returncode}: {said}")
        return result

    def batch(self, program: str, commands: Sequence[str]) -> None:
        """Run several `ip` or `tc` commands in one process."""
        if commands:
            self.run(f"{program} -batch -", input="\n".join(commands) + "\n")


def wait_until(ready: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not ready():
        if time.monotonic() > deadline:
            raise BpfkitError(f"{complaint} within {PATIENCE_S} s")
        time.sleep(0.02)


def marked(lab_id: str) -> list[int]:
    """List the processes that have the lab's id in their environment."""
    return [pid for pid in _all_pids() if _is_marked(pid, lab_id)]


def end_all(lab_id: str) -> None:
    """End the lab's processes, and the ssh clients that are connected to it."""
    # Asked first, an SSH master removes its control socket.
    _kill(_signal_and_wait(_clients(marked(lab_id)), signal.SIGTERM, _CLIENTS_END_WITHIN_S))
    while pids := marked(lab_id):
        _thaw(lab_id)
        _kill(pids)


def cgroups(lab_id: str) -> list[Path]:
    """Find the lab's folder in the one hierarchy of cgroup v2, or in each hierarchy of v1."""
    top = Path("/sys/fs/cgroup")
    return sorted({path.resolve() for path in [*top.glob(lab_id), *top.glob(f"*/{lab_id}")]})


def remove_cgroups(lab_id: str) -> None:
    def removed() -> bool:
        for top in cgroups(lab_id):
            for folder, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):  # Busy for a moment after its last process has ended.
                    os.rmdir(folder)
        return not cgroups(lab_id)

    wait_until(removed, f"the cgroup {lab_id} did not empty")


def _thaw(lab_id: str) -> None:
    """Wake suspended jobs and paused containers: under cgroup v1, not even SIGKILL ends a frozen process."""
    for folder, _, _ in os.walk(FREEZER / lab_id):
        with suppress(OSError):  # Its job has just ended.
            Path(folder, "freezer.state").write_text("THAWED")


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _is_marked(pid: int, lab_id: str) -> bool:
    try:
        return f"{MARK}={lab_id}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return False


def _is_init(pid: int) -> bool:
    return Path(f"/proc/{pid}/comm").read_text() == "tini\n"


def _clients(lab_pids: list[int]) -> list[int]:
    """Find the processes with a connection inside the lab. One to a cut-off host would never see it close."""
    sockets = set()
    for pid in lab_pids:
        with suppress(OSError):
            # Only an init is sure to be in the lab's network. Our other processes start in the machine's.
            if _is_init(pid):
                rows = Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]
                sockets |= {f"socket:[{row.split()[9]}]" for row in rows}
    if not sockets:
        return []
    return [pid for pid in _all_pids() if not sockets.isdisjoint(_open_files(pid))]


def _open_files(pid: int) -> Iterator[str]:
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _kill(pids: list[int]) -> None:
    """Kill and wait. A host's init is the last of its processes to go, so this waits for them too."""
    if left := _signal_and_wait(pids, signal.SIGKILL, PATIENCE_S):
        raise BpfkitError(f"process {left[0]} of the lab did not end; run `bpfkit lab down` again")


def _signal_and_wait(pids: list[int], number: signal.Signals, patience_s: float) -> list[int]:
    """Signal processes, and return those that have not ended in time."""
    handles = {}
    for pid in pids:
        with suppress(ProcessLookupError):
            handles[pid] = os.pidfd_open(pid)
            signal.pidfd_send_signal(handles[pid], number)
    deadline, left = time.monotonic() + patience_s, []
    for pid, handle in handles.items():
        ended = select.poll()
        ended.register(handle, select.POLLIN)
        if not ended.poll(max(deadline - time.monotonic(), 0) * 1000):
            left.append(pid)
        os.close(handle)
    return left
