"""An outgoing rate limit: an htb root with a class that holds the traffic to the other hosts.

The tbf in that class sets the pace. htb alone would pass a merged packet of 64 kB, and charge afterwards.
Where pairs of sites have their own rates, there is a class for each rate.
All else passes straight through, so SSH, NFS and third parties keep the link's full speed.
"""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bpfkit.common.files import read_if_there
from bpfkit.common.format import format_rate, listed
from bpfkit.common.parse import HIGHEST_BPS, LOWEST_BPS
from bpfkit.errors import BadInput, Problem
from bpfkit.host.conditions import serializer
from bpfkit.host.conditions.bucket import USUAL_MTU, Bucket
from bpfkit.host.conditions.delays import proof as lateness
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.links import SocketLimit, distinct_values, link_details, value_towards
from bpfkit.host.conditions.mangle import tool_for
from bpfkit.host.conditions.own_work import own_work
from bpfkit.host.conditions.serializer import Serializer
from bpfkit.host.tools import Command, attempt, which

if TYPE_CHECKING:
    from typing import TypedDict

    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Observation, Scope
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.samples import Reading

    class TcSetting(PeerSetting):
        all_traffic: bool
        ack_sizes: list[int]
        mtu: int | None  # None for a limit that was set without a tbf
        index: int | None  # of the interface; None where the watcher could not remove a serializer

    class Original(TypedDict):
        mq: str | None


ROOT, LIMITED, QUEUE = "b9f:", "b9f:1", "b9e:"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SIZE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20}
_SHAPERS = ("tbf", "netem", "cake", "htb", "hfsc")
_DRAINS_WITHIN_S = 0.1
_ACK_SIZES = [32, 20]  # bytes of TCP header, with timestamps and without


class IpVersion(NamedTuple):
    """tc's names for one version of IP, and the offsets of what the filters match."""

    number: int
    protocol: str
    selector: str
    priority: int
    address_at: int
    tcp_at: int

    def bare_ack(self, size: int) -> dict[int, str]:
        """Give the words, by offset, of a packet that is only a TCP header of this size with ACK set."""
        if self.number == 4:
            ip = {0: f"{self.tcp_at + size:08x}/0000ffff", 8: "00060000/00ff0000"}
        else:
            ip = {4: f"{size:04x}0600/ffffff00"}
        return {**ip, self.tcp_at + 12: f"{size // 4:x}0100000/ffff0000"}


_IP_VERSIONS = (
    IpVersion(4, "ip", "ip", 1, 16, 20),
    IpVersion(6, "ipv6", "ip6", 3, 24, 40),
)


class Queues(NamedTuple):
    """An interface's qdiscs."""

    ours: bool
    mq: str | None  # one that was added by hand but has the default children, so it can be made again
    foreign: list[str]
    rate_bps: int | None
    bytes: int | None
    overlimits: int | None  # how often a packet had to wait
    filters: list[tuple[str, str, list[str]]]  # each one's protocol, flow and matches
    rates_bps: Sequence[int] = ()  # of all its classes, from the lowest
    buckets: Sequence[tuple[int, int]] = ()  # the rate and the burst of each class's tbf
    mtu: int = 0
    serializing: serializer.Found = serializer.Found()


def parse_queues(text: str) -> Queues:
    """Read `tc -s` for qdiscs, classes and filters. Its JSON is missing or broken in the versions in use."""
    # Those below our classes are ours.
    qdiscs = re.findall(rf"^qdisc (\S+) (\w+:) (?!parent {ROOT})", text, re.M)
    classes = re.findall(
        rf"^class htb {ROOT}(\w+) .*? rate (\d+)([KMGT]?)bit .*\n Sent (\d+) bytes .*overlimits (\d+)",
        text,
        re.M,
    )
    classes.sort(key=lambda found: int(found[0], 16))
    rates = [int(number) * _UNITS[prefix] for _, number, prefix, _, _ in classes]
    tbfs = re.findall(
        rf"^qdisc tbf \w+: parent {ROOT}(\w+) rate (\d+)([KMGT]?)bit burst (\d+)([KM]?)b.*\n"
        r" Sent .*overlimits (\d+)",
        text,
        re.M,
    )
    tbfs.sort(key=lambda found: int(found[0], 16))
    # The kernel's own have handle 0, and ingress qdiscs (ffff) are not in our way.
    others = [(sort, handle) for sort, handle in qdiscs if handle not in ("0:", "ffff:", ROOT, QUEUE)]
    plain_mq = others[0][1] if [sort for sort, _ in others] == ["mq"] else None
    filters = []
    for block in re.split(r"^filter ", text, flags=re.M)[1:]:
        flow = re.search(r"protocol (\S+) .*flowid (\S+)", block)
        if flow:
            filters.append((flow[1], flow[2], sorted(re.findall(r"match (\w+/\w+ at \d+)", block))))
    return Queues(
        ours=("htb", ROOT) in qdiscs,
        mq=plain_mq,
        foreign=[] if plain_mq else [f"{sort} {handle}" for sort, handle in others],
        rate_bps=rates[0] if rates else None,
        bytes=sum(int(sent) for *_, sent, _ in classes) if classes else None,
        overlimits=sum(int(waits) for *_, waits in tbfs or classes) if classes else None,
        filters=sorted(filters),
        rates_bps=rates,
        buckets=[
            (int(rate) * _UNITS[rate_unit], int(size) * _SIZE_UNITS[size_unit])
            for _, rate, rate_unit, size, size_unit, _ in tbfs
        ],
    )


def read_queues(interface: str) -> Queues:
    asked = "".join(f"{what} show dev {interface}\n" for what in ("qdisc", "class", "filter"))
    output = attempt(["tc", "-s", "-batch", "-"], asked)
    if output.code and "Cannot find device" not in output.err:  # a limit goes with its interface
        raise Problem(f"tc could not read {interface}: {output.text}")
    return parse_queues(output.out)


class Tc(SocketLimit["TcSetting", Queues, "Original"]):
    order = 10
    tools: ClassVar = {"tc": "iproute2"}
    enforced_with = "Linux traffic control (tc)"
    can_change = holds_at_once = True
    some_value = LOWEST_BPS

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, TcSetting]:
        setting = self.checked_rate(ask, host, scope)
        self.refuse_under_rdma(host, scope)
        all_traffic = bool(ask.get("all_traffic"))
        if all_traffic and "towards" in ask:
            raise BadInput("a limit on all traffic cannot spare a host's own site", "leave out --all-traffic")
        interface = setting["interface"]
        whole: TcSetting = {
            **setting,
            "all_traffic": all_traffic,
            "ack_sizes": _ACK_SIZES,
            "mtu": _of_interface(interface, "mtu") or USUAL_MTU,
            "index": _of_interface(interface, "ifindex"),
        }
        for peer in whole["peers"]:
            bucket = _bucket(whole, value_towards(whole, peer))
            if bucket.needs_serializer and not which(f"{tool_for(peer)}-restore"):
                raise Problem(
                    f"a limit of {format_rate(bucket.rate_bps)} needs {tool_for(peer)}",
                    "install the package iptables",
                )
        return {interface: whole}

    def read(self, resource: str, setting: TcSetting) -> Queues:
        found = Serializer(resource).read()
        return read_queues(resource)._replace(mtu=_of_interface(resource, "mtu"), serializing=found)

    def way_back(self, resource: str, state: Queues) -> Original:
        if state.foreign:
            raise Problem(
                f"{resource} has a qdisc that bpfkit did not make ({state.foreign[0]}) "
                "and could not bring back",
                "ask its owner to remove it, or use `bpfkit ip add`",
            )
        return {"mq": state.mq}

    def plan(self, resource: str, state: Queues, setting: TcSetting) -> list[Command]:
        qdiscs = _batch(_way_to_qdiscs(resource, state, setting))
        way = Serializer(resource).way_to(_serializer_layout(setting), state.serializing)
        if any(rate < LOWEST_BPS for rate, _ in state.buckets):
            qdiscs.append(own_work("wake the qdisc", lambda: _wake(setting)))
        return [*qdiscs, *way]

    def easing(self, setting: TcSetting) -> tuple[TcSetting, float]:
        eased = setting.copy()
        eased.pop("by_peer", None)
        eased.pop("by_site", None)
        return {**eased, "value": HIGHEST_BPS}, _DRAINS_WITHIN_S

    def plan_undo(
        self, resource: str, state: Queues, setting: TcSetting, original: Original
    ) -> list[Command]:
        lines = []
        if state.ours:
            # The kernel then puts back its default, which on a multiqueue NIC is mq with a child per queue.
            lines.append(f"qdisc del dev {resource} root handle {ROOT}")
        if original["mq"] and not state.mq and not state.foreign:
            lines.append(f"qdisc add dev {resource} root handle {original['mq']} mq")
        return [*_batch(lines), *state.serializing.removal]

    def mismatch(self, state: Queues, setting: TcSetting) -> str | None:
        if not state.ours or not state.rate_bps:
            return "the qdisc was removed"
        if not _classes_match(state, setting):
            return f"the rate reads {listed(map(format_rate, state.rates_bps))}"
        if not _filters_match(state, setting):
            return "its filters were changed"
        if setting["mtu"] is None:
            return None
        if not _buckets_match(state, setting):
            return "its tbf qdisc was changed"
        if state.mtu > setting["mtu"]:
            return f"the MTU was raised to {state.mtu}, and tbf drops frames of that size"
        if state.serializing.layout != _serializer_layout(setting):
            return "its serializer was changed"
        return state.serializing.fault

    def observe(self, state: Queues, setting: TcSetting) -> Observation:
        seen: Observation = {
            "read_back": state.buckets[0][0] if state.buckets else state.rate_bps,
            "verified": True,
            "bytes": state.bytes,
            "held_back": state.overlimits,
        }
        if state.serializing.layout:
            counts = state.serializing.counts
            seen["held_back"] = (state.overlimits or 0) + counts.packets
            seen["delayed"] = {
                "packets": counts.packets,
                "lost": 0,
                "overflowed": counts.overflowed,
                "late_s": counts.late_s,
                "stalled_s": counts.stalled_s,
            }
        return seen

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Also hold the serializer, where there is one, to its time."""
        proof = super().prove(readings, evidence)
        return proof._replace(objections=[*proof.objections, *self.objections_to(readings, evidence)])

    def objections_to(self, part: list[Reading], evidence: Evidence) -> Sequence[str]:
        if not all(seen.get("delayed") for seen in part):
            return ()
        return list(lateness.serializer_fell_behind(part, sum(evidence.logged_steps["ms"]) / 1000))

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        link = link_details(held, host, scope)
        state = read_queues(link["interface"])
        return {**link, "rate_bps": state.rate_bps, "bytes": state.bytes, "foreign": state.foreign}

    def covers(self, setting: TcSetting, address: str) -> bool:
        return setting["all_traffic"] or address in setting["peers"]

    def imposed_by_others(self, interface: str) -> list[str]:
        sorts = (qdisc.split()[0] for qdisc in read_queues(interface).foreign)
        return [f"{sort} on {interface}" for sort in sorts if sort in _SHAPERS]


def _of_interface(interface: str, what: str) -> int:
    return int(read_if_there(f"/sys/class/net/{interface}/{what}") or 0)


def _bucket(setting: TcSetting, rate: float) -> Bucket:
    return Bucket(round(rate), setting["mtu"] or USUAL_MTU)


def _serializer_layout(setting: TcSetting) -> serializer.Layout | None:
    if setting["index"] is None:
        return None
    return Serializer(setting["interface"]).lay_out(
        setting["index"],
        {peer: _bucket(setting, value_towards(setting, peer)) for peer in setting["peers"]},
        setting["spared_ports"],
        setting["ack_sizes"],
        all_traffic=setting["all_traffic"],
    )


def _way_to_qdiscs(interface: str, state: Queues, setting: TcSetting) -> list[str]:
    device, shape = f"dev {interface}", []
    for number, (rate, flow) in enumerate(_classes(setting).items()):
        bucket, handle = _bucket(setting, rate), f"{0xB900 + number:x}:" if number else QUEUE
        burst = 2 * bucket.size_bytes  # so that the class never holds back what its tbf lets go
        # tbf cuts up whatever is above its `mtu`, and takes that only with a peak rate.
        cutting = f" peakrate 400gbit mtu {bucket.packet_bytes}" if bucket.cuts_packets_up else ""
        shape += [
            f"class replace {device} parent {ROOT} classid {flow} htb "
            f"rate {_of_class(rate)}bit ceil {_of_class(rate)}bit burst {burst} cburst {burst} quantum 60000",
            f"qdisc replace {device} parent {flow} handle {handle} tbf "
            f"rate {rate}bit burst {bucket.size_bytes} limit {bucket.queue_bytes}{cutting}",
        ]
    if state.ours and _filters_match(state, setting) and len(state.buckets) == len(state.rates_bps):
        return [] if _classes_match(state, setting) and _buckets_match(state, setting) else shape
    lines = [f"qdisc del {device} root"] if state.ours or state.mq else []
    lines += [f"qdisc add {device} root handle {ROOT} htb default 0 direct_qlen 10000", *shape]
    for version in _IP_VERSIONS:
        for flow, match, _ in _filters(setting, version):
            priority = version.priority if flow == ROOT else version.priority + 1
            lines.append(
                f"filter add {device} parent {ROOT} protocol {version.protocol} "
                f"prio {priority} u32 {match} flowid {flow}"
            )
    return lines


def _classes(setting: TcSetting) -> dict[int, str]:
    """Give each of a setting's rates its class, from the lowest."""
    return {round(rate): f"{ROOT}{number:x}" for number, rate in enumerate(distinct_values(setting), 1)}


def _filters(setting: TcSetting, version: IpVersion) -> Iterator[tuple[str, str, dict[int, str]]]:
    """Yield each filter's flow, its match as tc is told it, and the same as tc prints it: words by offset."""
    select = f"match {version.selector}"
    for port in setting["spared_ports"]:
        yield ROOT, f"{select} sport {port} 0xffff", {version.tcp_at: f"{port:04x}0000/ffff0000"}
        yield ROOT, f"{select} dport {port} 0xffff", {version.tcp_at: f"0000{port:04x}/0000ffff"}
    # Queued behind our own data, acknowledgements would hold the other direction below its rate.
    for ack in map(version.bare_ack, setting["ack_sizes"]):
        matches = (f"match u32 0x{word.replace('/', ' 0x')} at {at}" for at, word in ack.items())
        yield ROOT, " ".join(matches), ack
    if setting["all_traffic"]:
        yield LIMITED, "match u32 0 0", {0: "00000000/00000000"}
        return
    classes = _classes(setting)
    for address in setting["peers"]:
        peer = ipaddress.ip_address(address)
        if peer.version == version.number:
            starts = range(0, len(peer.packed), 4)
            words = {version.address_at + n: f"{peer.packed[n : n + 4].hex()}/ffffffff" for n in starts}
            yield classes[round(value_towards(setting, address))], f"{select} dst {peer}", words


def _filters_match(state: Queues, setting: TcSetting) -> bool:
    wanted = [
        (version.protocol, flow, sorted(f"{word} at {at}" for at, word in words.items()))
        for version in _IP_VERSIONS
        for flow, _, words in _filters(setting, version)
    ]
    return state.filters == sorted(wanted)


def _buckets_match(state: Queues, setting: TcSetting) -> bool:
    # The kernel keeps a burst as a time, which tc rounds to microseconds.
    sizes = (_bucket(setting, rate).size_bytes for rate in distinct_values(setting))
    is_close = (abs(found / size - 1) < 0.02 for (_, found), size in zip(state.buckets, sizes))
    return _are_close([rate for rate, _ in state.buckets], distinct_values(setting)) and all(is_close)


def _of_class(rate: float) -> int:
    """A class that had run up a debt in a trace's outage would go on paying it under the next rate."""
    return max(round(rate), LOWEST_BPS)


def _classes_match(state: Queues, setting: TcSetting) -> bool:
    return _are_close(state.rates_bps, list(map(_of_class, distinct_values(setting))))


def _wake(setting: TcSetting) -> None:
    """Send an empty packet. Until one comes by, tbf sleeps for as long as the old rate asked."""
    peer = setting["peers"][0]
    with suppress(OSError), socket.socket(
        socket.AF_INET6 if ":" in peer else socket.AF_INET, socket.SOCK_DGRAM
    ) as out:
        out.sendto(b"", (peer, setting["spared_ports"][0]))


def _are_close(rates_bps: Sequence[int], wanted: Sequence[float]) -> bool:
    # tc prints four digits or more, and drops the rest.
    is_close = (abs(found / rate - 1) < 0.001 for found, rate in zip(rates_bps, wanted))
    return len(rates_bps) == len(wanted) and all(is_close)


def _batch(lines: list[str]) -> list[Command]:
    return [Command(["tc", "-batch", "-"], "".join(f"{line}\n" for line in lines))] if lines else []
