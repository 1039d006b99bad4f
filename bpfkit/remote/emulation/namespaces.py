"""Makes, enters and empties namespaces that belong to an ordinary user.

One user namespace, in which the user is root, owns the hub's and the hosts' networks. A second lies inside it
and gives the user their own id back. Jobs run in that one, so they cannot change a network.
"""

import fcntl
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.tools import require, run

_NS_GET_PARENT = 0xB702
OF_A_HOST = ("--net", "--mount", "--uts")
# For when the keeper is killed too, as by `killall -9 python`.
_END_THE_HOSTS_PROCESSES = (
    "cd /proc; for pid in [0-9]*; do [ $pid != $$ ] && [ $pid/ns/net -ef $$/ns/net ] && kill -9 $pid; done"
)


def entering(pid: int, kinds: Sequence[str]) -> list[str]:
    """Write the words that run a command in a process's user namespace, and in these others of its own."""
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *kinds, "--"]


class Namespaces(NamedTuple):
    """Namespaces that a process holds open, until its standard input ends."""

    holder: "subprocess.Popen[str]"

    @classmethod
    def create(cls, command: Sequence[str], setup: str = "", at_the_end: str = "") -> "Namespaces":
        """Run the shell text `setup` behind a command that ends with `unshare` and its options."""
        pipe = subprocess.PIPE
        hold = shlex.join(["sh", "-c", f"read _; {at_the_end}"])
        holder = subprocess.Popen(
            [*command, "sh", "-ec", f"{setup}\nexec {hold} >/dev/null 2>&1"],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        assert holder.stdout is not None
        if said := holder.stdout.read():
            raise Problem(" ".join(said.split()))
        return cls(holder)

    @property
    def pid(self) -> int:
        return self.holder.pid

    def batch(self, program: str, commands: Sequence[str]) -> None:
        run([*entering(self.pid, ["--net"]), require(program), "-batch", "-"], "\n".join(commands) + "\n")


def create_hub() -> Namespaces:
    return Namespaces.create(["unshare", "--user", "--map-root-user", "--net"])


def create_host(hub: Namespaces, setup: str) -> Namespaces:
    """What the machine mounts later, as an automounter does, appears on the host too."""
    return Namespaces.create(
        [*entering(hub.pid, ()), "unshare", *OF_A_HOST, "--propagation=slave"],
        setup,
        _END_THE_HOSTS_PROCESSES,
    )


def create_users_own(hub: Namespaces) -> Namespaces:
    """Make the user namespace in which the user has their own ids. `unshare` can map them only from 2.35."""
    own = Namespaces.create([*entering(hub.pid, ()), "unshare", "--user"])
    maps = f"echo {os.getuid()} 0 1 >/proc/{own.pid}/uid_map; echo {os.getgid()} 0 1 >/proc/{own.pid}/gid_map"
    run([*entering(hub.pid, ()), "sh", "-ec", maps])
    return own


class Members:
    """The processes of a user namespace and of those inside it. No process can leave one."""

    def __init__(self, pid: int) -> None:
        # While it is open, no later namespace gets its number.
        self._number = os.fstat(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)).st_ino
        assert self._number != os.stat("/proc/self/ns/user").st_ino

    def __iter__(self) -> Iterator[int]:
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if self._has(pid) and processes.owner_of(pid) is not None:
                yield pid

    def _has(self, pid: int) -> bool:
        with suppress(OSError):  # it has ended, or we have come to the namespaces that are not ours
            namespace = os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
            try:
                while os.fstat(namespace).st_ino != self._number:
                    inner, namespace = namespace, fcntl.ioctl(namespace, _NS_GET_PARENT)
                    os.close(inner)
                return True
            finally:
                os.close(namespace)
        return False
