"""Counts what a host sends, and sorts out the part that is no business of a job's."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bpfkit.host import network, outages

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import PacingSpec
    from bpfkit.protocol.samples import Payload, TrafficSplit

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


class TrafficSplitter:
    """Holds the count of the job's interface against the job's own TCP connections."""

    def __init__(self, interface: str, own_address: str, spared_ports: Iterable[int] = ()) -> None:
        self._spared_ports = set(spared_ports)
        self._interface = interface
        self._addresses = {own_address, *network.addresses_and_routes()["addresses"].get(interface, ())}
        self._before: dict[tuple[str, tuple[int, ...], int], outages.Connection] = {}
        self._own: set[int] = set()  # the inodes of the job's connections
        self._payload: int | None = None
        self._unexplained = 0
        header_bytes = _HEADER_BYTES[ipaddress.ip_address(own_address).version]
        self._split: TrafficSplit = {"header_bytes": header_bytes, "foreign_bytes": 0, "bypassed_bytes": 0}
        if self._spared_ports:
            self._split["spared_bytes"] = 0

    def read(self, job: Iterable[int]) -> TrafficSplit:
        """`job` lists its processes."""
        sent, packets = network.counters(["tx_bytes", "tx_packets"], self._interface)
        payload = sent - packets * self._split["header_bytes"]
        leaving = {
            (seen.address, seen.ports, seen.inode): seen
            for seen in outages.connections()
            if _leaves_the_host(seen)
        }
        own = (outages.sockets_of(job) | self._own) & {seen.inode for seen in leaving.values()}
        if self._payload is not None:
            self._unexplained += payload - self._payload
            for key, seen in leaving.items():
                self._add(seen, self._before.get(key), is_own=seen.inode in own)
        if not own or self._own - own:  # a connection that has closed no longer tells what it sent
            self._unexplained = self._split["foreign_bytes"]
        # The job's bytes may still be queued before the interface, so the rest can only be too low.
        self._split["foreign_bytes"] = max(self._split["foreign_bytes"], self._unexplained)
        self._before, self._own, self._payload = leaving, own, payload
        return self._split.copy()

    def _add(self, seen: outages.Connection, before: outages.Connection | None, *, is_own: bool) -> None:
        grown = max(seen.sent_bytes - (before.sent_bytes if before else 0), 0)
        if is_own and not self._spared_ports.isdisjoint(seen.ports):
            self._split["spared_bytes"] += grown
        if seen.local_address not in self._addresses:
            self._split["bypassed_bytes"] += grown if is_own else 0
        elif is_own:
            self._unexplained -= grown
        else:
            self._split["foreign_bytes"] += grown
