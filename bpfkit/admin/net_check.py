"""`net check`: what the links between the hosts really carry."""

import itertools
from collections.abc import Sequence
from typing import Literal, TypedDict

from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.links import SocketLimit
from bpfkit.host.throughput import STREAMS, drain_sink, flood_sink, open_sink
from bpfkit.protocol.admin import Flow, FlowRequest, LinkLimit, SinkRequest
from bpfkit.protocol.hosts import Probe
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.listener import SILENT, Listener, Task

_BURST_BYTES = STREAMS * (64 << 10)  # each stream may deliver one offloaded segment at once

Pair = tuple[str, str]  # a sender and a receiver
# `uncovered`: one end has a limit, but not for this link. `exceeded`: more arrived than the limit allows.
LimitState = Literal["none", "held", "exceeded", "uncovered"]
MeasuredLink = TypedDict(
    "MeasuredLink",
    {
        "from": str,
        "to": str,
        "measured_bps": int,
        "rtt_ms": float,
        "limit_bps": float | None,
        "limit_state": LimitState,
    },
)


def rounds(names: Sequence[str], every_pair: bool) -> list[list[Pair]]:
    """Plan the links of a ring, or all. No host has two in one round, so that they do not compete."""
    ring = zip(names, [*names[1:], names[0]], strict=True)
    wanted = itertools.permutations(names, 2) if every_pair else ring
    planned: list[list[Pair]] = []
    for link in wanted:
        free = (links for links in planned if not set(link) & set(itertools.chain(*links)))
        chosen = next(free, None)
        if chosen is None:
            planned.append([link])
        else:
            chosen.append(link)
    return planned


def measure_links(
    cluster: Cluster, seconds: float, every_pair: bool, listener: Listener = SILENT
) -> list[MeasuredLink]:
    names = cluster.names
    if len(names) < 2:
        raise InputError("there is no link to measure with one host; list two or more with -i or -H")
    peers = list(cluster.probe().all().values())
    most = cluster.hosts_at_once // 2  # both ends of a link must work at the same time
    planned = [
        pairs[at : at + most] for pairs in rounds(names, every_pair) for at in range(0, len(pairs), most)
    ]
    links = []
    with listener.progress(Task("measuring the links", sum(map(len, planned)))) as advance:
        for at_once in planned:
            links += _measure(cluster, at_once, peers, seconds)
            advance(len(at_once))
    return sorted(links, key=lambda link: (names.index(link["from"]), names.index(link["to"])))


def _measure(cluster: Cluster, pairs: list[Pair], peers: list[Probe], seconds: float) -> list[MeasuredLink]:
    pair_of = {name: pair for pair in pairs for name in pair}
    sinks = cluster.subset(receiver for _, receiver in pairs).ask(open_sink, SinkRequest(peers=peers)).all()

    def take_part(host: Host) -> Flow:
        sender, receiver = pair_of[host.name]
        request = FlowRequest(sender=sender, receiver=receiver, sink=sinks[receiver], seconds=seconds)
        return cluster.call(host, flood_sink if host.name == sender else drain_sink, request)

    flows = cluster.subset(pair_of).each(take_part).all()
    links: list[MeasuredLink] = []
    for sender, receiver in pairs:
        measured_bps = flows[receiver]["measured_bps"] or 0
        limits = flows[sender]["limits"] + flows[receiver]["limits"]
        rates = (limit["rate_bps"] for limit in limits if limit["covers_link"])
        links.append(
            {
                "from": sender,
                "to": receiver,
                "measured_bps": measured_bps,
                "rtt_ms": flows[receiver]["rtt_ms"] or 0,
                "limit_bps": min(rates, default=None),
                "limit_state": limit_state(limits, measured_bps, seconds),
            }
        )
    return links


def limit_state(limits: Sequence[LinkLimit], measured_bps: int, seconds: float) -> LimitState:
    """Judge a link by the limits at its two ends."""
    covering = [limit for limit in limits if limit["covers_link"]]
    if not covering:
        return "uncovered" if limits else "none"
    most_bps = min(_most_bps(limit, seconds) for limit in covering)
    return "exceeded" if measured_bps > most_bps else "held"


def _most_bps(limit: LinkLimit, seconds: float) -> float:
    """Find the highest rate that a working limit can show. A short measurement of a slow link is coarse."""
    kind = kind_named(limit["kind"])
    assert isinstance(kind, SocketLimit)
    return limit["rate_bps"] * kind.overshoot + 8 * _BURST_BYTES / seconds
