"""Takes back a tc limit's head start, by holding each packet for its own time on the wire.

No token bucket can do that: it must hold one packet, and so passes the first at once. At 10 Mbit/s that is
1.2 ms of each message. Packets are held on their way to the qdisc, while they still belong to their socket,
so a sender is pushed back as by a slow NIC.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bpfkit.common.files import read_json, write_json
from bpfkit.common.parse import HIGHEST_BPS
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.delays.layout import Counts
from bpfkit.host.conditions.ledger import FOLDER
from bpfkit.host.conditions.mangle import MangleChain, one_host, tool_for
from bpfkit.host.conditions.own_work import own_work, remove_files
from bpfkit.host.conditions.packet_holder import Holder, Queue, Service, overflows
from bpfkit.host.tools import Command

_FIRST_QUEUE, _QUEUES_PER_INTERFACE, _INTERFACES = 0xBA00, 32, 512
_ETHERNET_HEADER = 14
_BARE_ACK = "-p tcp -m tcp --tcp-flags FIN,SYN,RST,PSH,ACK,URG ACK -m length --length"


class Layout(NamedTuple):
    """What an interface should have. It is noted first, so that an undo finds whatever was begun."""

    buckets: dict[int, Bucket]  # by the number of their NFQUEUE
    rules: dict[str, list[str]]  # by tool


class Found(NamedTuple):
    layout: Layout | None = None
    fault: str | None = None
    counts: Counts = Counts()
    removal: Sequence[Command] = ()
    follows_its_file: bool = False  # that of an earlier release keeps the rates that it began with


class WireQueue(Queue):
    needs_lengths = True

    def __init__(self, number: int, bucket: Bucket) -> None:
        super().__init__(number)
        self._bucket = bucket
        self._free_at = 0.0
        self.stalled_s = 0.0
        self._passages: deque[tuple[float, int]] = deque()  # each packet's soonest due, and its length
        self._busy_until = 0.0  # the qdisc, with the packets that were released

    def admit(self, packet: int, length: int, arrived: float, unsure_s: float) -> None:
        unsure_s = min(unsure_s, max(arrived - self._free_at, 0))  # a busy link holds it anyway
        super().admit(packet, length, arrived, unsure_s)
        soonest = self.waiting[-1][0] - unsure_s
        self._passages.append((soonest, length))

    def follow(self, bucket: Bucket, now: float) -> None:
        """Go on at another rate, with the packets that are waiting."""
        if bucket == self._bucket:
            return
        slower = self._bucket.rate_bps / bucket.rate_bps
        self._bucket, self._free_at = bucket, now + max(self._busy_until - now, 0) * slower
        self._busy_until = self._free_at
        waiting, passages = self.waiting, self._passages
        self.waiting, self._passages = deque(), deque()
        for (_, packet), (_, length) in zip(waiting, passages):
            self.admit(packet, length, now, 0)

    def release(self, now: float) -> int:
        """Also count the time that the link has lost, beyond what the bucket's spare tokens make up for."""
        bucket, (soonest, length) = self._bucket, self._passages.popleft()
        wire_s = bucket.seconds_for(length + _ETHERNET_HEADER)
        spare_s = bucket.seconds_for(bucket.size_bytes - bucket.packet_bytes)
        self.stalled_s += max(now - spare_s - max(soonest, self._busy_until), 0)
        self._busy_until = max(self._busy_until, now - spare_s) + wire_s
        return super().release(now)

    def due(self, now: float, length: int) -> float:
        """Hold a packet until the part that the bucket passes at once would have crossed a real link."""
        bucket, frame = self._bucket, length + _ETHERNET_HEADER
        # Of a flood, no more than a queue's worth is kept here. The qdisc drops the rest.
        start = min(max(now, self._free_at), now + bucket.seconds_for(bucket.queue_bytes))
        self._free_at = start + bucket.seconds_for(frame)
        return start + bucket.seconds_for(min(frame, bucket.size_bytes))


def _layout_in(stored: Any) -> Layout:
    return Layout(
        {int(number): Bucket(*values) for number, values in stored["buckets"].items()}, stored["rules"]
    )


class _Holder(Holder[WireQueue]):
    def __init__(self, file: str) -> None:
        super().__init__()
        self._file = file

    def report(self) -> Counts:
        """Follow the layout, and tell what the queues have met."""
        for number, bucket in _layout_in(read_json(self._file)).buckets.items():
            if number not in self.queues:
                self.serve(WireQueue(number, bucket))
            self.queues[number].follow(bucket, time.monotonic())
        queues = self.queues.values()
        return Counts(
            packets=sum(queue.packets for queue in queues),
            late_s=sum(queue.late_s for queue in queues),
            stalled_s=sum(queue.stalled_s for queue in queues),
        )


class Serializer:
    """That of one interface."""

    def __init__(self, interface: str) -> None:
        self._chain = MangleChain(f"BPFKIT-WIRE-{interface}", f"POSTROUTING -o {interface}")
        self._service = Service(f"serializer-{interface}", "the serializer")
        self._file = f"{FOLDER}/wire-{interface}.json"

    def lay_out(
        self,
        index: int,
        buckets: Mapping[str, Bucket],
        spared_ports: Sequence[int],
        ack_sizes: Sequence[int],
        *,
        all_traffic: bool,
    ) -> Layout | None:
        """Match what tc's filters match. `index` is the interface's, and `buckets` are by address."""
        slow = {peer: bucket for peer, bucket in buckets.items() if bucket.needs_serializer}
        first = _FIRST_QUEUE + _QUEUES_PER_INTERFACE * (index % _INTERFACES)
        numbers = {bucket: number for number, bucket in enumerate(sorted(set(slow.values())), first)}
        rules: dict[str, list[str]] = {}
        for peer, bucket in slow.items():
            ip_header = 40 if ":" in peer else 20
            acks = (f"{self._chain.name} {_BARE_ACK} {ip_header + size} -j RETURN" for size in ack_sizes)
            own = rules.setdefault(tool_for(peer), [*self._chain.sparing(spared_ports), *acks])
            rule = self._chain.queueing("" if all_traffic else f"-d {one_host(peer)}", numbers[bucket])
            if rule not in own:
                own.append(rule)
        return Layout({number: bucket for bucket, number in numbers.items()}, rules) if slow else None

    def read(self) -> Found:
        stored = read_json(self._file)
        if stored is None:
            return Found()
        layout = _layout_in(stored)
        buckets = layout.buckets
        ending = [
            own_work("end the serializer", self._service.stop),
            own_work(f"remove {self._file}", lambda: remove_files(self._file)),
        ]
        if os.geteuid() != 0:  # a dry run; only root may list rules
            return Found(layout, removal=[*map(self._chain.removal, layout.rules), *ending])
        chains = [self._chain.read(tool, rules) for tool, rules in layout.rules.items()]
        fault = next((chain.fault for chain in chains if chain.fault), None)
        report, overflowed = self._service.ask(), overflows()
        if not report:
            fault = self._service.why_silent()
        elif missing := buckets.keys() - overflowed.keys():
            fault = f"the kernel has not given the serializer NFQUEUE {min(missing)}"
        dropped = sum(overflowed.get(number, 0) for number in buckets)
        removal = [command for chain in chains for command in chain.removal]
        counts = Counts(*report or ())._replace(overflowed=dropped)
        return Found(layout, fault, counts, removal + ending, "follows" in stored)

    def way_to(self, wanted: Layout | None, found: Found) -> list[Command]:
        """The kernel drops the packets of a serializer that ends, so it is kept, or first lets them go."""
        creation = self._creation(wanted) if wanted else []
        if found.layout == wanted and not found.fault:
            return []
        if not found.layout or found.fault or not found.follows_its_file:
            return [*found.removal, *creation]
        tell = own_work("tell the serializer", self._service.ask)
        if wanted and wanted.rules == found.layout.rules:
            return [self._note(wanted), tell]
        eased = found.layout._replace(buckets=dict.fromkeys(found.layout.buckets, Bucket(HIGHEST_BPS)))
        return [self._note(eased), tell, *found.removal, *creation]

    def _note(self, layout: Layout) -> Command:
        stored = {**layout._asdict(), "follows": True}
        return own_work(f"note its rules in {self._file}", lambda: write_json(self._file, stored, 0o644))

    def _creation(self, layout: Layout) -> list[Command]:
        return [
            self._note(layout),
            own_work(
                "start the serializer, which holds each packet for its time on the wire",
                lambda: self._service.start(lambda: _Holder(self._file)),
            ),
            *(self._chain.creation(tool, rules) for tool, rules in layout.rules.items()),
        ]
