"""Finds the new sockets of the job's processes, and borrows those that lead to a paced host."""

from __future__ import annotations

import array
import contextlib
import ipaddress
import os
import socket
import stat
from typing import TYPE_CHECKING, Collection, Iterator

from bpfkit.job.pacing.connection import Connection
from bpfkit.job.pacing.lending import MOST_AT_ONCE

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import PacingSpec

_NUMBER_BYTES = array.array("i").itemsize


class Process:
    """A process of the job, and the line to its `Lender`."""

    def __init__(self, line: socket.socket, pid: int) -> None:
        self.line = line
        self.folder = f"/proc/{pid}/fd"
        self.unanswered = 0  # it may hold the GIL, or be stopped

    def sockets(self) -> Iterator[tuple[int, int]]:
        """Yield each socket's inode and descriptor."""
        with contextlib.suppress(OSError):
            for number in os.listdir(self.folder):
                try:
                    target = os.readlink(f"{self.folder}/{number}")
                except OSError:
                    continue
                if target.startswith("socket:["):
                    yield int(target[len("socket:[") : -1]), int(number)


class Borrower:
    def __init__(self, spec: PacingSpec) -> None:
        self.processes: dict[int, Process] = {}  # by the descriptor of the line
        self._spec = spec
        self._passed_over: set[int] = set()  # inodes

    @property
    def is_asking(self) -> bool:
        return any(process.unanswered for process in self.processes.values())

    def ask_for_new(self, held: Collection[int]) -> None:
        seen: set[int] = set()
        for process in self.processes.values():
            own = dict(process.sockets())
            new = [own[inode] for inode in own.keys() - seen - self._passed_over if inode not in held]
            if new and not process.unanswered:
                with contextlib.suppress(OSError):
                    process.line.send(array.array("i", new[:MOST_AT_ONCE]).tobytes())
                    process.unanswered = len(new[:MOST_AT_ONCE])
            seen.update(own)
        self._passed_over &= seen

    def receive(self, process: Process) -> tuple[Connection, float] | None:
        """Take one answer. If it is a connection to pace, return it with its rate in bit/s."""
        packed, attached, _, _ = process.line.recvmsg(_NUMBER_BYTES, socket.CMSG_SPACE(_NUMBER_BYTES))
        if not packed:
            raise ConnectionResetError
        process.unanswered -= 1
        if not attached:
            return None
        descriptor = array.array("i", attached[0][2])[0]
        found = os.fstat(descriptor)
        if not stat.S_ISSOCK(found.st_mode):  # its number has been used again
            os.close(descriptor)
            return None
        duplicate = socket.socket(fileno=descriptor)
        with contextlib.suppress(OSError):  # one that has yet to connect is asked for again
            peer = self._peer_of(duplicate)
            if peer in self._spec["rates_bps"]:
                path = f"{process.folder}/{array.array('i', packed)[0]}"
                connection = Connection(duplicate, peer, path, self._spec["incoming_bps"].get(peer))
                return connection, self._spec["rates_bps"][peer]
            self._passed_over.add(found.st_ino)
        duplicate.close()
        return None

    def _peer_of(self, duplicate: socket.socket) -> str:
        """Give the address at the far end, or nothing for a socket that is never paced."""
        is_tcp = duplicate.family in (socket.AF_INET, socket.AF_INET6) and (
            duplicate.proto == socket.IPPROTO_TCP
        )
        if not is_tcp or duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return ""
        far, near = duplicate.getpeername(), duplicate.getsockname()
        if {far[1], near[1]} & set(self._spec["spared_ports"]):
            return ""
        address = ipaddress.ip_address(far[0].partition("%")[0])
        return str(getattr(address, "ipv4_mapped", None) or address)


def connections_opened() -> list[bytes]:
    """Read how many TCP connections the host has made and accepted. That is cheaper than a search."""
    with contextlib.suppress(OSError, IndexError), open("/proc/net/snmp", "rb", buffering=0) as file:
        return file.read(1 << 14).rpartition(b"\nTcp: ")[2].split(None, 6)[4:6]
    return []
