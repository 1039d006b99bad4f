"""How ranks agree on the step at which to stop or to resume, whatever framework they use."""

from __future__ import annotations

import contextlib
import json
import socket
import struct
import time
from pathlib import Path
from typing import Iterator, Sequence

_JOIN_WITHIN_S = 1800.0  # as torch waits: one rank may prepare data for long before its first step
_GREETING_WITHIN_S = 5.0
_NUMBER = struct.Struct("!Q")
_PIECE_BYTES = 1 << 20


class StopAgreement:
    """Rank 0 collects a number from every other rank, and answers each with one."""

    def __init__(self, address: str, port: int, run: str, rank: int, world_size: int) -> None:
        greeting = f"bpfkit {run}\n".encode()
        self._is_rank_zero = rank == 0
        self.complete = True  # False once a rank has left
        if not self._is_rank_zero:
            self._peers = [_join(address, port, greeting)]
        elif world_size > 1:
            self._peers = _gather(address, port, greeting, world_size - 1)
        else:
            self._peers = []
        for peer in self._peers:
            peer.settimeout(None)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def anyone(self, mine: bool) -> bool:
        """Wait for all ranks, and tell whether any said yes. Always False once a rank has left."""
        return self.least(int(not mine)) == 0

    def least(self, mine: int) -> int | None:
        """Wait for all ranks, and give the least of their numbers. Always None once a rank has left."""
        if not self.complete:
            return None
        try:
            if not self._is_rank_zero:
                self._tell(mine)
                return _hear(self._peers[0])
            least = min([mine, *map(_hear, self._peers)])
            self._tell(least)
            return least
        except OSError:
            self.complete = False
            self.close()
            return None

    def offer_files(self, folder: Path, names: Sequence[str]) -> None:
        """As rank 0, send these files to each rank that fetches them."""
        for peer in self._peers:
            if _hear(peer):
                listing = json.dumps({name: (folder / name).stat().st_size for name in names}).encode()
                peer.sendall(_NUMBER.pack(len(listing)) + listing)
                for name in names:
                    with (folder / name).open("rb") as file:
                        peer.sendfile(file)

    def fetch_files(self, folder: Path | None) -> None:
        """As any other rank, put rank 0's files into a folder, or decline them."""
        self._tell(int(folder is not None))
        if folder is not None:
            peer = self._peers[0]
            for name, size in json.loads(b"".join(_pieces(peer, _hear(peer)))).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    file.writelines(_pieces(peer, size))

    def close(self) -> None:
        for peer in self._peers:
            peer.close()

    def _tell(self, number: int) -> None:
        for peer in self._peers:
            peer.sendall(_NUMBER.pack(number))


def _hear(peer: socket.socket) -> int:
    return int(_NUMBER.unpack(b"".join(_pieces(peer, _NUMBER.size)))[0])


def _pieces(peer: socket.socket, size: int) -> Iterator[bytes]:
    while size:
        piece = peer.recv(min(size, _PIECE_BYTES))
        if not piece:
            raise ConnectionResetError
        size -= len(piece)
        yield piece


def _gather(address: str, port: int, greeting: bytes, count: int) -> list[socket.socket]:
    """Accept the other ranks' connections, and drop any that does not greet as this run."""
    peers: list[socket.socket] = []
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, port), family=family, backlog=count) as server:
        server.settimeout(_JOIN_WITHIN_S)
        while len(peers) < count:
            peer, _ = server.accept()
            if _greets(peer, greeting):
                peers.append(peer)
            else:
                peer.close()
    return peers


def _greets(peer: socket.socket, greeting: bytes) -> bool:
    peer.settimeout(_GREETING_WITHIN_S)
    with contextlib.suppress(OSError), peer.makefile("rb", buffering=0) as stream:
        return stream.readline(len(greeting)) == greeting
    return False


def _join(address: str, port: int, greeting: bytes) -> socket.socket:
    """Connect to rank 0, which may not be listening yet."""
    deadline = time.monotonic() + _JOIN_WITHIN_S
    while True:
        try:
            peer = socket.create_connection((address, port), timeout=_GREETING_WITHIN_S)
        except OSError as error:
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank 0 has not called bpfkit.steps() at {address}:{port}") from error
        else:
            # Asking a local port that nobody listens on can, rarely, connect a socket to itself.
            if peer.getsockname() != peer.getpeername():
                peer.sendall(greeting)
                return peer
            peer.close()
        time.sleep(0.05)
