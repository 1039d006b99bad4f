"""One TCP connection of the job, through a duplicate of its descriptor."""

from __future__ import annotations

import os
import socket
import struct

from bpfkit.job.pacing.budget import PACKET_BYTES

_SO_MAX_PACING_RATE = 47
_RATE = struct.Struct("=Q")
# From linux/tcp.h: the segment's size, the pacing limit, bytes acknowledged, bytes unsent, the least
# round trip, segments of data sent, bytes sent, and the peer's window. An older kernel lacks the last two.
_TCP_INFO = struct.Struct("=16xI92xQQ16xII4xI40xQ20xI")
_WITH_BYTES_SENT = 208
_HEADER_BYTES = {4: 66, 6: 86}  # Ethernet, IP, and TCP with timestamps, as tc counts them
_CLOSE_ENOUGH = 0.01
# A narrowed window holds this much, so that it never is what limits the peer.
_WINDOW_SEGMENTS, _WINDOW_ROUND_TRIPS, _WINDOW_SLACK_S = 8, 4, 0.002


class Connection:
    def __init__(self, duplicate: socket.socket, peer: str, path: str, incoming_bps: float | None) -> None:
        self.socket = duplicate
        self.path = path  # of the job's own descriptor, in /proc
        self.inode = os.fstat(duplicate.fileno()).st_ino
        self.payload_bytes = 0
        self.is_waiting = False
        self.active_at = 0.0
        self._header = _HEADER_BYTES[6 if ":" in peer else 4]
        self.packet_bytes = PACKET_BYTES
        self._incoming_bps = incoming_bps
        self._segments = self._limit = self._segment_bytes = self._round_trip_us = 0
        # BBR takes a share for the link's speed, and then would not use a larger one. Reno is always allowed.
        if duplicate.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).startswith(b"bbr"):
            duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")

    def read(self, now: float) -> int:
        """Look at the kernel's counts, and return what has gone on the wire since the last look."""
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        fields = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\xff"))
        self._segment_bytes, self._limit, acknowledged, unsent, self._round_trip_us = fields[:5]
        segments, payload, window = fields[5:]
        if len(info) < _WITH_BYTES_SENT:
            payload = acknowledged
        # One whose peer has stopped reading needs no share.
        self.is_waiting = bool(unsent) and window >= min(unsent, self._segment_bytes)
        self.packet_bytes = min(window, PACKET_BYTES)
        sent = payload - self.payload_bytes + (segments - self._segments) % 2**32 * self._header
        self.payload_bytes, self._segments = payload, segments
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

    def narrow_window(self) -> None:
        """Make a slowly paced peer send small packets, as nothing on its own side can.

        A merged one takes 26 ms at 20 Mbit/s, and would arrive at once. The kernel may undo this.
        """
        if self._incoming_bps:
            seconds = _WINDOW_SLACK_S + _WINDOW_ROUND_TRIPS * self._round_trip_us / 1e6
            window = max(round(self._incoming_bps / 8 * seconds), _WINDOW_SEGMENTS * self._segment_bytes)
            if window < PACKET_BYTES:
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, window)

    def is_open_in_the_job(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False
