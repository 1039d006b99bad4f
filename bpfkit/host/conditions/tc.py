"""An outgoing rate limit: an htb root whose one class holds the traffic to the other hosts.

All else passes straight through, so SSH, NFS and third parties keep the link's full speed.
"""

from __future__ import annotations

import ipaddress
import re

from ..base import Command, Json, Problem, rate_text, run
from .control import Control, checked_rate, path_to_peers, refuse_under_rdma

ROOT, LIMITED, QUEUE = "b9f:", "b9f:1", "b9e:"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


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


def _filters(setting: Json) -> list[tuple[str, list[object]]]:
    """Each filter as tc is told it, and as tc prints it."""
    filters: list[tuple[str, list[object]]] = []
    for protocol, match, priority, ports_at, address_at in (
        ("ip", "ip", 1, 20, 16),
        ("ipv6", "ip6", 3, 40, 24),
    ):

        def add(rank: int, selector: str, flow: str, words: list[str], protocol: str = protocol) -> None:
            told = f"protocol {protocol} prio {rank} u32 match {selector} flowid {flow}"
            filters.append((told, [protocol, flow, sorted(words)]))

        for port in setting["spared_ports"]:
            add(priority, f"{match} sport {port} 0xffff", ROOT, [f"{port:04x}0000/ffff0000 at {ports_at}"])
            add(priority, f"{match} dport {port} 0xffff", ROOT, [f"0000{port:04x}/0000ffff at {ports_at}"])
        if setting["all_traffic"]:
            add(priority + 1, "u32 0 0", LIMITED, ["00000000/00000000 at 0"])
            continue
        for peer in setting["peers"]:
            if (":" in peer) == (protocol == "ipv6"):
                packed = ipaddress.ip_address(peer).packed
                words = [
                    f"{packed[i : i + 4].hex()}/ffffffff at {address_at + i}"
                    for i in range(0, len(packed), 4)
                ]
                add(priority + 1, f"{match} dst {peer}", LIMITED, words)
    return filters


def _filters_match(state: Json, setting: Json) -> bool:
    return bool(state["filters"] == sorted(printed for _, printed in _filters(setting)))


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
        return parse_state(run(["tc", "-s", "-batch", "-"], asked))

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
        return _batch(
            [
                *([f"qdisc del {device} root"] if state["ours"] or state["mq"] else []),
                f"qdisc add {device} root handle {ROOT} htb default 0 direct_qlen 10000",
                *shape,
                *(f"filter add {device} parent {ROOT} {told}" for told, _ in _filters(setting)),
            ]
        )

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
            return f"the rate reads {rate_text(state['rate_bps'])}"
        return None if _filters_match(state, setting) else "its filters were changed"

    def observe(self, state: Json, setting: Json) -> Json:
        return {"read_back": state["rate_bps"], "verified": True, "bytes": state["bytes"]}
