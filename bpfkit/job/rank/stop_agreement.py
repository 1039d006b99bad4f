"""How the ranks of a queued job agree on the step at which to stop, whatever framework they use."""

from __future__ import annotations

import contextlib
import socket
import time

_JOIN_WITHIN_S = 1800.0  # as torch waits: one rank may prepare data for long before its first step
_GREETING_WITHIN_S = 5.0
_YES = b"y"
_NO = b"n"


class StopAgreement:
    """Rank 0 collects one byte from every other rank, and answers each with one."""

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
        if not self.complete:
            return False
        try:
            if not self._is_rank_zero:
                self._tell(mine)
                return self._hear(self._peers[0])
            votes = [mine, *map(self._hear, self._peers)]
            self._tell(any(votes))
            return any(votes)
        except OSError:
            self.complete = False
            self.close()
            return False

    def close(self) -> None:
        for peer in self._peers:
            peer.close()

    def _tell(self, yes: bool) -> None:
        for peer in self._peers:
            peer.sendall(_YES if yes else _NO)

    @staticmethod
    def _hear(peer: socket.socket) -> bool:
        answer = peer.recv(1)
        if not answer:
            raise ConnectionResetError
        return answer == _YES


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
