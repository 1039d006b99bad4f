"""The sizes of a tc limit's token bucket and queue. `predict` models the wire by them. Pure."""

from __future__ import annotations

from typing import NamedTuple

USUAL_MTU = 1500
_HEADER_ROOM = 32  # for the link's own header, with VLAN tags
_MERGED_BYTES = 72_000  # 64 KiB, with the headers of the frames that it stands for
_CUT_BELOW_BPS = 250 * 10**6  # from here on, cutting merged packets up would cost too much CPU
_SERIALIZE_BELOW_BPS = 10**9  # and from here on, so would holding them
_SLACK_S = 0.25e-3  # enough to ride out a late timer


class Bucket(NamedTuple):
    """A packet leaves once there are tokens for all of it, so an idle link passes a bucketful at once."""

    rate_bps: int
    mtu: int = USUAL_MTU

    @property
    def cuts_packets_up(self) -> bool:
        return self.rate_bps < _CUT_BELOW_BPS

    @property
    def packet_bytes(self) -> int:
        """The largest packet that it lets go in one piece."""
        frame = self.mtu + _HEADER_ROOM
        return frame if self.cuts_packets_up else max(frame, _MERGED_BYTES)

    @property
    def size_bytes(self) -> int:
        return self.packet_bytes + round(self.rate_bps / 8 * _SLACK_S)

    @property
    def queue_bytes(self) -> int:
        """Hold 50 milliseconds, at least a few merged packets, and stay within the kernel's 32 bits."""
        return min(max(self.rate_bps // 8 // 20, 512 << 10), 1 << 30)

    @property
    def needs_serializer(self) -> bool:
        """Whether one packet takes so long that passing it at once would be felt."""
        return self.rate_bps < _SERIALIZE_BELOW_BPS and self.seconds_for(self.packet_bytes) > _SLACK_S

    @property
    def head_start_s(self) -> float:
        """The most by which a message arrives sooner than over a real link."""
        return 0 if self.needs_serializer else self.seconds_for(self.size_bytes)

    def seconds_for(self, size_bytes: int) -> float:
        return 8 * size_bytes / self.rate_bps
