"""One TCP connection of the job, through a duplicate of its descriptor."""

from __future__ import annotations

import os
import socket
import struct

_SO_MAX_PACING_RATE = 47
_RATE = struct.Struct("=Q")
# From linux/tcp.h: the segment's size, the pacing limit, bytes acknowledged, bytes unsent, segments of
# data sent, bytes sent, and the peer's window. An older kernel gives only the first of them.
_TCP_INFO = struct.Struct("=16xI92xQQ16xI8xI40xQ20xI")
_WITH_BYTES_SENT = 208
_HEADER_BYTES = {4: 66, 6: 86}  # Ethernet, IP, and TCP with timestamps, as tc counts them
_CLOSE_ENOUGH = 0.01


class Connection:
    def __init__(self, duplicate: socket.socket, peer: str, path: str) -> None:
        self.socket = duplicate
        self.path = path  # of the job's own descriptor, in /proc
        self.inode = os.fstat(duplicate.fileno()).st_ino
        self.payload_bytes = self.wire_bytes = self.unsent_bytes = 0
        self.is_waiting = False
        self.active_at = 0.0
        self._header = _HEADER_BYTES[6 if ":" in peer else 4]
        self._segments = self._limit = self._segment_bytes = 0

    def read(self, now: float) -> int:
        """Look at the kernel's counts, and return what has gone on the wire since the last look."""
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        fields = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\xff"))
        self._segment_bytes, self._limit, acknowledged, self.unsent_bytes, segments, payload, window = fields
        if len(info) < _WITH_BYTES_SENT:
            payload = acknowledged
        # One whose peer has stopped reading needs no share.
        self.is_waiting = bool(self.unsent_bytes) and window >= min(self.unsent_bytes, self._segment_bytes)
        sent = payload - self.payload_bytes + (segments - self._segments) % 2**32 * self._header
        self.payload_bytes, self._segments = payload, segments
        self.wire_bytes += sent
        if sent or self.is_waiting:
            self.active_at = now
        return int(sent)

    def pace(self, wire_rate: float) -> None:
        """Set the limit, of which the kernel counts only the payload."""
        size = self._segment_bytes
        limit = max(round(wire_rate * size / (size + self._header)), 1)
        if abs(limit - self._limit) > _CLOSE_ENOUGH * limit:
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, _RATE.pack(limit))
            self._limit = limit

    def is_open_in_the_job(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False
