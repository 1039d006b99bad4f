"""Counts what a host sends, and sorts out the part that is known to be no business of a paced job's."""

from __future__ import annotations

import ipaddress
import os
from typing import TYPE_CHECKING

from bpfkit.host import network, outages

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import PacingSpec
    from bpfkit.protocol.samples import Payload

_HEADER_BYTES = {4: 66, 6: 86}  # Ethernet, IP, and TCP with timestamps


class PayloadMeter:
    """It leaves headers out, as some devices count them for each frame and others for each merged packet."""

    def __init__(self, pacing: PacingSpec, own_address: str) -> None:
        self._pacing = pacing
        self._header_bytes = _HEADER_BYTES[ipaddress.ip_address(own_address).version]
        self._sent: dict[int, int] = {}  # by inode, at the last reading
        self._own_bytes = self._unrelated_bytes = 0

    def read(self) -> Payload:
        sent, packets = network.counters(["tx_bytes", "tx_packets"])
        leaving = [seen for seen in outages.connections() if seen.inode and _leaves_the_host(seen)]
        for seen in leaving:
            grown = max(seen.sent_bytes - self._sent.get(seen.inode, 0), 0)
            if self._may_be_the_jobs(seen):
                self._own_bytes += grown
            else:
                self._unrelated_bytes += grown
        self._sent = {seen.inode: seen.sent_bytes for seen in leaving}
        return {
            "total_bytes": sent - packets * self._header_bytes,
            "unrelated_bytes": self._unrelated_bytes,
            "own_bytes": self._own_bytes,
        }

    def _may_be_the_jobs(self, seen: outages.Connection) -> bool:
        is_spared = not set(seen.ports).isdisjoint(self._pacing["spared_ports"])
        return seen.uid == os.geteuid() and seen.address in self._pacing["rates_bps"] and not is_spared


def _leaves_the_host(seen: outages.Connection) -> bool:
    return seen.address != seen.local_address and not ipaddress.ip_address(seen.address).is_loopback
