"""Starting processes, and keeping track of all that descend from them."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple, Sequence

from bpfkit.job import cpus
from bpfkit.job.launch_spec import PlannedProcess, Purpose
from bpfkit.job.writing import write_json

_PR_SET_CHILD_SUBREAPER = 36
_OPEN_FILES = 65536


class LiveProcess(NamedTuple):
    """A living process."""

    pid: int
    parent: int
    group: int
    state: str = "R"


class Children:
    """The processes that the launcher started, and the process groups of all their descendants."""

    def __init__(self, groups_file: Path) -> None:
        self.running: dict[int, PlannedProcess] = {}
        self.groups: set[int] = set()
        self.pids: list[int] = []  # in those groups, at the last survey
        self._groups_file = groups_file
        self._published: set[int] | None = None
        self._handles: dict[int, subprocess.Popen[bytes]] = {}
        _adopt_orphans()
        _allow_more_open_files()

    def start(self, process: PlannedProcess, environ: Mapping[str, str], log: Path) -> None:
        def prepare() -> None:
            os.setpgid(0, 0)
            cpus.bind(process.cpus)
            if process.purpose is Purpose.BACKGROUND:
                cpus.lower_priority()

        # UTF-8 whatever the locale here, so that the bytes are those that the user typed.
        command = [word.encode("utf-8", "surrogateescape") for word in process.command]
        with log.open("ab") as output:
            handle = subprocess.Popen(
                command,
                env={**environ, **process.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=prepare,
            )
        self.running[handle.pid] = process
        self._handles[handle.pid] = handle
        self.groups.add(handle.pid)
        self._publish_groups()

    def runs(self, purpose: Purpose) -> bool:
        return any(process.purpose is purpose for process in self.running.values())

    def reap(self) -> Iterator[tuple[PlannedProcess, int]]:
        """Yield the started processes that have ended, with exit codes as a shell gives them."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid in self.running:
                code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self._handles.pop(pid).returncode = code
                yield self.running.pop(pid), code

    def survey(self) -> None:
        """Look again at which groups descend from this process."""
        table = _read_table()
        self.groups = descendant_groups(table, os.getpid(), self.groups) - {os.getpgrp()}
        self.pids = [row.pid for row in table if row.group in self.groups]
        self._publish_groups()

    def signal_started(self, number: int) -> None:
        """Signal the groups that were started here. A launcher among them passes it on to its own."""
        _signal_groups(list(self.running), number)

    def signal_all(self, number: int) -> None:
        self.survey()
        self.signal_known(number)

    def signal_all_but_servers(self, number: int) -> None:
        self.survey()
        servers = {pid for pid, process in self.running.items() if process.purpose is Purpose.SERVER}
        _signal_groups(list(self.groups - descendant_groups(_read_table(), -1, servers)), number)

    def signal_known(self, number: int) -> None:
        _signal_groups(list(self.groups), number)

    def _publish_groups(self) -> None:
        """Write down the job's process groups, so that they can be ended even if the launcher dies."""
        if self._published != self.groups:
            with contextlib.suppress(OSError):
                write_json(self._groups_file, sorted(self.groups))
                self._published = set(self.groups)


def descendant_groups(table: Sequence[LiveProcess], root: int, known: set[int]) -> set[int]:
    """Find the groups of everything below `root` or in a `known` group, which covers orphans too."""
    children = defaultdict(list)
    for row in table:
        children[row.parent].append(row)
    found = children.pop(root, []) + [row for row in table if row.group in known]
    for row in found:
        found.extend(children.pop(row.pid, []))
    return {row.group for row in found}


def _read_table() -> list[LiveProcess]:
    return read_proc() if sys.platform == "linux" else read_ps()


def read_proc() -> list[LiveProcess]:
    return list(filter(None, (_read_stat(int(name)) for name in os.listdir("/proc") if name.isdigit())))


def _read_stat(pid: int) -> LiveProcess | None:
    with contextlib.suppress(OSError, ValueError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
        fields = stat.read().rpartition(b")")[2].split()
        # A process shows as a zombie while its other threads still run, and may hold a GPU.
        if fields[0] != b"Z" or int(fields[17]) > 1:
            return LiveProcess(pid, int(fields[1]), int(fields[2]), fields[0].decode())
    return None


def living(pids: Sequence[int]) -> list[LiveProcess]:
    if sys.platform == "linux":
        return list(filter(None, map(_read_stat, pids)))
    return [row for row in read_ps() if row.pid in pids]


def are_stopped(pids: Sequence[int]) -> bool:
    """One that waits in the kernel, as for a child of vfork, stops before it runs any code of its own."""
    return all(row.state in "TtDUZ" for row in living(pids))


def read_ps() -> list[LiveProcess]:
    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    return [
        LiveProcess(int(fields[0]), int(fields[1]), int(fields[2]), fields[3][0])
        for fields in map(str.split, lines)
        if not fields[3].startswith("Z")
    ]


def signal_name(code: int) -> str | None:
    """Name the signal that an exit code stands for, if it does."""
    with contextlib.suppress(ValueError):
        return signal.Signals(code - 128).name
    return None


def explain_start_failure(program: str, error: Exception) -> tuple[int, str]:
    """Give the exit code that a shell would give, and a line for the log."""
    if isinstance(error, FileNotFoundError):
        where = f"in {os.getcwd()}" if "/" in program else f"on PATH={os.environ.get('PATH', os.defpath)}"
        return 127, f"{program}: command not found (looked {where})"
    return 126, f"{program}: cannot be run: {getattr(error, 'strerror', None) or error}"


def _signal_groups(groups: Sequence[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _allow_more_open_files() -> None:
    """Docker 29 and most logins allow 1024, which NCCL's sockets and the data loaders can use up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # a Mac has a lower ceiling than it tells
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _adopt_orphans() -> None:
    """On Linux, become the parent of any descendant whose own parent dies, so that none is lost."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
