"""Looks for an outage: a lost carrier, or a peer that has fallen silent while the job sends to it."""

from __future__ import annotations

import os
import socket
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import network

if TYPE_CHECKING:
    from bpfkit.protocol.samples import LinkState, Silence

_LEAST_TIMEOUTS = 2  # in a row. One follows from a single lost packet, or from a queue that has grown

# From linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, extensions, states
_SOCKET = struct.Struct("=B3x4s16s16s24xII")  # family, ports, local and remote address, user, inode
_ATTRIBUTE = struct.Struct("=HH")
_TCP_INFO = struct.Struct("=2xB49xII")  # timeouts in a row; ms since data came, and an acknowledgement
_BYTES_ACKED, _BYTES_SENT = 120, 200  # offsets in the same. Before Linux 4.19 there is only the first


class Connection(NamedTuple):
    address: str  # of the other end
    inode: int
    timeouts: int
    silent_s: float
    local_address: str = ""
    ports: tuple[int, ...] = ()
    uid: int = 0
    sent_bytes: int = 0


class LinkWatch:
    def __init__(self, interface: str | None, peers: Mapping[str, str]) -> None:
        self._interfaces = {interface, *network.physical_ports(interface)} if interface else set()
        self._peers = {_plain(address): name for address, name in peers.items()}
        self._timeouts = 0
        self._has_stalled_one = False

    def read(self, job: Iterable[int]) -> LinkState:
        """`job` lists its processes. Listing connections is costly, so that waits for some timeout."""
        timeouts, found = parse_timeouts(read_if_there("/proc/net/netstat")), []
        if timeouts != self._timeouts or self._has_stalled_one:
            found = [seen for seen in connections() if seen.address in self._peers]
        self._timeouts = timeouts
        self._has_stalled_one = any(seen.timeouts >= _LEAST_TIMEOUTS for seen in found)
        changes = (read_if_there(f"/sys/class/net/{name}/carrier_changes") for name in self._interfaces)
        return {
            "carrier_changes": sum(int(count or 0) for count in changes),
            "timeouts": timeouts,
            "silences": silences(found, sockets_of(job), self._peers) if self._has_stalled_one else [],
        }


def silences(found: list[Connection], of_the_job: set[int], peers: Mapping[str, str]) -> list[Silence]:
    """List the peers that a connection of the job keeps trying, and that no connection hears from."""
    silent: list[Silence] = []
    for address, peer in peers.items():
        to_peer = [seen for seen in found if seen.address == address]
        timeouts = max((seen.timeouts for seen in to_peer if seen.inode in of_the_job), default=0)
        if timeouts >= _LEAST_TIMEOUTS:
            seconds = min(seen.silent_s for seen in to_peer)
            if seconds >= 0.5:  # two timeouts take 0.6 s at least
                silent.append({"peer": peer, "timeouts": timeouts, "seconds": seconds})
    return silent


def parse_timeouts(netstat: str) -> int:
    """Read how many retransmission timeouts all of the host's connections have had."""
    rows = [line.split() for line in netstat.splitlines() if line.startswith("TcpExt:")]
    return int(dict(zip(*rows)).get("TCPTimeouts", 0)) if len(rows) == 2 else 0


def connections() -> list[Connection]:
    """List the established TCP connections, as `ss -ti` does."""
    found: list[Connection] = []
    for family in (socket.AF_INET, socket.AF_INET6):
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED)
        with suppress(OSError), socket.socket(
            socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG
        ) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            found += filter(None, map(_connection_in, _replies(kernel)))
    return found


def _replies(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        data, at = kernel.recv(1 << 16), 0
        while at < len(data):
            length, sort = _HEADER.unpack_from(data, at)[:2]
            if sort != _BY_FAMILY:  # the end, or an error
                return
            yield data[at + _HEADER.size : at + length]
            at += length + -length % 4


def _connection_in(reply: bytes) -> Connection | None:
    family, ports, *ends, uid, inode = _SOCKET.unpack_from(reply)
    near, far = (
        _plain(socket.inet_ntop(family, end[:4] if family == socket.AF_INET else end)) for end in ends
    )
    at = _SOCKET.size
    while at < len(reply):
        length, sort = _ATTRIBUTE.unpack_from(reply, at)
        if sort == _INFO:
            info = reply[at + _ATTRIBUTE.size : at + length]
            timeouts, *silent_ms = _TCP_INFO.unpack_from(info)
            sent_at = _BYTES_SENT if len(info) > _BYTES_SENT else _BYTES_ACKED
            sent = int.from_bytes(info[sent_at : sent_at + 8], sys.byteorder)
            silent_s, both_ports = min(silent_ms) / 1000, struct.unpack("!HH", ports)
            return Connection(far, inode, timeouts, silent_s, near, both_ports, uid, sent)
        at += length + -length % 4
    return None


def _plain(address: str) -> str:
    """Spell an address as the kernel does, and an IPv4 one without its IPv6 wrapping."""
    with suppress(OSError):
        address = socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, address))
    return address.rpartition(":")[2] if "." in address else address


def sockets_of(pids: Iterable[int]) -> set[int]:
    inodes = set()
    for path in (f"/proc/{pid}/fd/{name}" for pid in pids for name in list_folder(f"/proc/{pid}/fd")):
        with suppress(OSError):
            if (target := os.readlink(path)).startswith("socket:["):
                inodes.add(int(target[len("socket:[") : -1]))
    return inodes
