"""Lanes in the kernel: the peers' packets take a detour through an ifb device, which has a netem for each.

Its root is a tbf that limits nothing. It cuts merged packets up, so that each is lost by itself.
"""

from __future__ import annotations

import functools
import os
import re
from contextlib import suppress

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.conditions.delays.layout import Counts, Found, Lane, Layout, Method
from bpfkit.host.network import DETOUR
from bpfkit.host.tools import Command, attempt, which

_NO_LIMIT = "400gbit"
_MOST_PACKETS = 1_000_000
_LARGEST_BYTES = 1 << 20  # above any merged packet
_HEADER_ROOM = 64
_FIRST_HANDLE = 0x100
_MS_IN = {"s": 1000, "ms": 1, "us": 1e-3, "ns": 1e-6}
_TIME = r"([\d.e+]+)([mun]?s)"


def is_usable(interface: str) -> bool:
    """Tell whether the kernel has netem, and nobody else has the interface's incoming side."""
    return _kernel_has_netem() and " ffff: " not in attempt(["tc", "qdisc", "show", "dev", interface]).out


@functools.lru_cache(maxsize=None)
def _kernel_has_netem() -> bool:
    """Try it, in a network namespace that ends with the command."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    tc = which("tc")
    with suppress(Problem):
        if tc:
            return not attempt(
                ["unshare", "--net", *as_root, tc, "qdisc", "add", "dev", "lo", "root", "netem"]
            ).code
    return False


class Netem(Method):
    def read(self, layout: Layout) -> Found:
        def shown(*words: str) -> str:
            return attempt(["tc", "-s", *words]).out  # nothing, if the device has gone

        on_detour = shown("qdisc", "show", "dev", DETOUR)
        lanes, counts = parse_lanes(on_detour, layout)
        removal = []
        if "qdisc ingress ffff:" in shown("qdisc", "show", "dev", layout.interface):
            removal.append(Command(["tc", "qdisc", "del", "dev", layout.interface, "ingress"]))
        if not attempt(["ip", "link", "show", DETOUR]).code:
            removal.append(Command(["ip", "link", "del", DETOUR]))
        redirects = shown("filter", "show", "dev", layout.interface, "ingress").count(f"device {DETOUR})")
        sorted_in = shown("filter", "show", "dev", DETOUR, "parent", "2:").count("flowid 2:")
        fault = None
        if len(lanes) < len(layout.lanes):
            fault = "its netem qdisc was removed"
        elif {redirects, sorted_in} != {len(layout.lanes)}:
            fault = "its filters were changed"
        return Found(lanes, counts, fault, removal)

    def plan(self, before: Layout | None, after: Layout) -> list[Command]:
        commands, lines = [], []
        detour, incoming = f"dev {DETOUR}", f"dev {after.interface} parent ffff:"
        cutter = f"{detour} root handle 1: tbf rate {_NO_LIMIT} burst {_largest_packet(after)} limit 1g"
        if before:
            lines.append(f"qdisc change {cutter}")
        else:
            if which("modprobe"):  # left to load itself, the module would add two devices that stay
                commands.append(Command(["sh", "-c", f"{which('modprobe')} -q ifb numifbs=0 || true"]))
            commands.append(Command(["ip", "link", "add", DETOUR, "up", "type", "ifb"]))
            lines += [
                f"qdisc add {cutter}",
                f"qdisc add {detour} parent 1:1 handle 2: htb",
                f"qdisc add dev {after.interface} ingress",
            ]
        for port in after.spared_ports:
            if not before or port not in before.spared_ports:
                lines += [
                    f"filter add {incoming} protocol {protocol} prio {priority} u32 "
                    f"match {selector} {end} {port} 0xffff action pass"
                    for protocol, selector, priority in (("ip", "ip", 1), ("ipv6", "ip6", 3))
                    for end in ("sport", "dport")
                ]
        for number, (peer, lane) in enumerate(after.lanes.items(), _FIRST_HANDLE):
            netem = f"{detour} parent 2:{number:x} handle {number:x}: {_netem(lane)}"
            if before and peer in before.lanes:
                lines.append(f"qdisc change {netem}")
                continue
            protocol, selector, priority = ("ipv6", "ip6", 4) if ":" in peer else ("ip", "ip", 2)
            match = f"protocol {protocol} prio {priority} u32 match {selector} src {peer}"
            lines += [
                f"class add {detour} parent 2: classid 2:{number:x} htb rate {_NO_LIMIT} "
                "burst 100m cburst 100m quantum 60000",
                f"qdisc add {netem}",
                f"filter add {detour} parent 2: {match} flowid 2:{number:x}",
                f"filter add {incoming} {match} action mirred egress redirect {detour}",
            ]
        return [*commands, Command(["tc", "-batch", "-"], "".join(f"{line}\n" for line in lines))]


def _netem(lane: Lane) -> str:
    # With any rate at all, netem keeps the packets in their order, also while the delay is changed.
    delay = f"delay {lane.one_way_s * 1e6:.0f}us"
    return f"netem limit {_MOST_PACKETS} {delay} loss {lane.loss_pct:f}% rate {_NO_LIMIT}"


def _largest_packet(layout: Layout) -> int:
    if not any(lane.loss_pct for lane in layout.lanes.values()):
        return _LARGEST_BYTES
    return int(read_if_there(f"/sys/class/net/{layout.interface}/mtu") or 1500) + _HEADER_ROOM


def parse_lanes(text: str, layout: Layout) -> tuple[dict[str, Lane], dict[str, Counts]]:
    """Read `tc -s qdisc show`. netem has one count of drops, so a lane with no loss has overflowed."""
    lanes, counts = {}, {}
    for number, peer in enumerate(layout.lanes, _FIRST_HANDLE):
        found = re.search(
            rf"^qdisc netem {number:x}: (.*)\n Sent (\d+) bytes (\d+) pkt \(dropped (\d+)", text, re.M
        )
        if not found:
            continue
        delay, loss = (
            re.search(rf"delay {_TIME}(?: +{_TIME})?", found[1]),
            re.search(r"loss (\S+)%", found[1]),
        )
        latency_ms, jitter_ms = (
            2 * float(delay[at]) * _MS_IN[delay[at + 1]] if delay and delay[at] else 0 for at in (1, 3)
        )
        lanes[peer] = Lane(latency_ms, jitter_ms, float(loss[1]) if loss else 0)
        sent_bytes, passed, dropped = map(int, found.groups()[1:])
        lost = dropped if loss else 0
        counts[peer] = Counts(sent_bytes, passed + dropped, lost, dropped - lost)
    return lanes, counts
