"""An outgoing rate limit: an htb root whose one class holds the traffic to the other hosts.

All else passes straight through, so SSH, NFS and third parties keep the link's full speed.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator

from bpfkit.common.format import format_rate
from bpfkit.host.base import Command, Json, Problem, attempt
from bpfkit.host.conditions.control import Control, checked_rate, path_to_peers, refuse_under_rdma

ROOT, LIMITED, QUEUE = "b9f:", "b9f:1", "b9e:"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


class _Family:
    """One version of IP: tc's names for it, and the offsets of what the filters match."""

    version: int
    protocol: str
    selector: str
    priority: int
    address_at: int
    tcp_at: int
    bare_ack: tuple[tuple[int, str], ...]  # the packet is 32 bytes of TCP


class _Ipv4(_Family):
    version, protocol, selector, priority = 4, "ip", "ip", 1
    address_at, tcp_at = 16, 20
    bare_ack = ((0, "00000034/0000ffff"), (8, "00060000/00ff0000"))


class _Ipv6(_Family):
    version, protocol, selector, priority = 6, "ipv6", "ip6", 3
    address_at, tcp_at = 24, 40
    bare_ack = ((4, "00200600/ffffff00"),)


_FAMILIES = (_Ipv4(), _Ipv6())


def burst_bytes(rate_bps: int) -> int:
    """Two milliseconds: enough to ride out late timers, too little to speed up an all-reduce."""
    return max(rate_bps // 8 // 500, 3200)


def queue_bytes(rate_bps: int) -> int:
    """50 milliseconds, at least a few offloaded packets, and within the kernel's 32 bits."""
    return min(max(rate_bps // 8 // 20, 512 << 10), 1 << 30)


def parse_state(text: str) -> Json:
    """From `tc -s` for qdiscs, classes and filters. Its JSON is missing or broken in the versions in use."""
    qdiscs = re.findall(r"^qdisc (\S+) (\w+:) ", text, re.M)
    limited = re.search(rf"^class htb {LIMITED} .*? rate (\d+)([KMGT]?)bit .*\n Sent (\d+) bytes", text, re.M)
    # The kernel's own have handle 0, and ingress qdiscs (ffff) are not in our way.
    others = [(kind, handle) for kind, handle in qdiscs if handle not in ("0:", "ffff:", ROOT, QUEUE)]
    plain_mq = others[0][1] if [kind for kind, _ in others] == ["mq"] else None
    filters = []
    for block in re.split(r"^filter ", text, flags=re.M)[1:]:
        flow = re.search(r"protocol (\S+) .*flowid (\S+)", block)
        if flow:
            filters.append([flow[1], flow[2], sorted(re.findall(r"match (\w+/\w+ at \d+)", block))])
    return {
        "ours": ("htb", ROOT) in qdiscs,
        "mq": plain_mq,  # one that was added by hand but has the default children, so it can be made again
        "foreign": [] if plain_mq else [f"{kind} {handle}" for kind, handle in others],
        "rate_bps": int(limited[1]) * _UNITS[limited[2]] if limited else None,
        "bytes": int(limited[3]) if limited else None,
        "filters": sorted(filters),
    }


def foreign_shapers(interface: str) -> list[str]:
    """The kinds of qdisc there that can slow traffic down, and that bpfkit did not make."""
    kinds = (qdisc.split()[0] for qdisc in Tc().read(interface, {})["foreign"])
    return [kind for kind in kinds if kind in ("tbf", "netem", "cake", "htb", "hfsc")]


def _filters(setting: Json, family: _Family) -> Iterator[tuple[str, str, dict[int, str]]]:
    """Each filter's flow, its match as tc is told it, and the same as tc prints it: words by offset."""
    for port in setting["spared_ports"]:
        yield (
            ROOT,
            f"match {family.selector} sport {port} 0xffff",
            {family.tcp_at: f"{port:04x}0000/ffff0000"},
        )
        yield (
            ROOT,
            f"match {family.selector} dport {port} 0xffff",
            {family.tcp_at: f"0000{port:04x}/0000ffff"},
        )
    # Queued behind our own data, acknowledgements would hold the other direction below its rate.
    ack = {**dict(family.bare_ack), family.tcp_at + 12: "80100000/ffff0000"}
    yield ROOT, " ".join(f"match u32 0x{word.replace('/', ' 0x')} at {at}" for at, word in ack.items()), ack
    if setting["all_traffic"]:
        yield LIMITED, "match u32 0 0", {0: "00000000/00000000"}
        return
    for peer in map(ipaddress.ip_address, setting["peers"]):
        if peer.version == family.version:
            starts = range(0, len(peer.packed), 4)
            words = {family.address_at + n: f"{peer.packed[n : n + 4].hex()}/ffffffff" for n in starts}
            yield LIMITED, f"match {family.selector} dst {peer}", words


def _filters_match(state: Json, setting: Json) -> bool:
    wanted = [
        [family.protocol, flow, sorted(f"{word} at {at}" for at, word in words.items())]
        for family in _FAMILIES
        for flow, _, words in _filters(setting, family)
    ]
    return bool(state["filters"] == sorted(wanted))


def _rate_matches(state: Json, setting: Json) -> bool:
    # tc prints four digits or more, and drops the rest.
    return bool(state["rate_bps"] and abs(state["rate_bps"] / setting["value"] - 1) < 0.001)


def _batch(lines: list[str]) -> list[Command]:
    return [Command(["tc", "-batch", "-"], "".join(f"{line}\n" for line in lines))] if lines else []


class Tc(Control):
    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        path = path_to_peers(request)
        rate = checked_rate(ask, path["interface"])
        refuse_under_rdma(request)
        return {path["interface"]: {**path, "value": rate, "all_traffic": bool(ask.get("all_traffic"))}}

    def read(self, resource: str, setting: Json) -> Json:
        asked = "".join(f"{what} show dev {resource}\n" for what in ("qdisc", "class", "filter"))
        output = attempt(["tc", "-s", "-batch", "-"], asked)
        if output.code and "Cannot find device" not in output.err:  # a limit goes with its interface
            raise Problem(f"tc could not read {resource}: {output.text}")
        return parse_state(output.out)

    def way_back(self, resource: str, state: Json) -> Json:
        if state["foreign"]:
            raise Problem(
                f"{resource} has a qdisc that bpfkit did not make ({state['foreign'][0]}) and could not "
                "bring back; ask its owner to remove it, or use `bpfkit ip add`"
            )
        return {"mq": state["mq"]}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        rate, device = setting["value"], f"dev {resource}"
        burst = burst_bytes(rate)
        shape = [
            f"class replace {device} parent {ROOT} classid {LIMITED} htb "
            f"rate {rate}bit ceil {rate}bit burst {burst} cburst {burst} quantum 60000",
            f"qdisc replace {device} parent {LIMITED} handle {QUEUE} bfifo limit {queue_bytes(rate)}",
        ]
        if state["ours"] and _filters_match(state, setting):
            return _batch([] if _rate_matches(state, setting) else shape)
        removal = [f"qdisc del {device} root"] if state["ours"] or state["mq"] else []
        root = f"qdisc add {device} root handle {ROOT} htb default 0 direct_qlen 10000"
        filters = [
            f"filter add {device} parent {ROOT} protocol {family.protocol} "
            f"prio {family.priority + (flow == LIMITED)} u32 {match} flowid {flow}"
            for family in _FAMILIES
            for flow, match, _ in _filters(setting, family)
        ]
        return _batch([*removal, root, *shape, *filters])

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        # The kernel then puts back its default, which on a multiqueue NIC is mq with a child per queue.
        removal = [f"qdisc del dev {resource} root handle {ROOT}"] if state["ours"] else []
        lacks_mq = original["mq"] and not state["mq"] and not state["foreign"]
        return _batch(
            removal + ([f"qdisc add dev {resource} root handle {original['mq']} mq"] if lacks_mq else [])
        )

    def mismatch(self, state: Json, setting: Json) -> str | None:
        if not state["ours"] or not state["rate_bps"]:
            return "the qdisc was removed"
        if not _rate_matches(state, setting):
            return f"the rate reads {format_rate(state['rate_bps'])}"
        return None if _filters_match(state, setting) else "its filters were changed"

    def observe(self, state: Json, setting: Json) -> Json:
        return {"read_back": state["rate_bps"], "verified": True, "bytes": state["bytes"]}
