"""`net check`: what the links between the hosts really carry."""

import itertools
from collections.abc import Sequence

from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster, request_for
from bpfkit.runs.listener import SILENT, Listener

Link = tuple[str, str]


def rounds(names: Sequence[str], every_pair: bool) -> list[list[Link]]:
    """The links of a ring, or all. No host has two in one round, so that they do not compete."""
    ring = zip(names, [*names[1:], names[0]], strict=True)
    planned: list[list[Link]] = []
    for link in itertools.permutations(names, 2) if every_pair else ring:
        free = (links for links in planned if not set(link) & set(itertools.chain(*links)))
        chosen = next(free, None)
        if chosen is None:
            planned.append([link])
        else:
            chosen.append(link)
    return planned


def measure_links(
    cluster: Cluster, seconds: float, every_pair: bool, listener: Listener = SILENT
) -> list[Json]:
    if len(cluster.hosts) < 2:
        raise InputError("there is no link to measure with one host; list two or more with -i or -H")
    names = [host.name for host in cluster.hosts]
    peers = list(cluster.ask("probe", {}).all().values())
    planned = rounds(names, every_pair)
    links: list[Json] = []
    with listener.progress("measuring the links", sum(map(len, planned))) as advance:
        for at_once in planned:
            links += _measure(cluster, at_once, peers, seconds)
            advance(len(at_once))
    return sorted(links, key=lambda link: (names.index(link["from"]), names.index(link["to"])))


def _measure(cluster: Cluster, links: list[Link], peers: list[Json], seconds: float) -> list[Json]:
    link_of = {name: link for link in links for name in link}
    sinks = cluster.subset(receiver for _, receiver in links).ask("open_sink", {"peers": peers}).all()

    def take_part(host: Host) -> Json:
        sender, receiver = link_of[host.name]
        request = request_for(host, {"from": sender, "to": receiver, "seconds": seconds, **sinks[receiver]})
        return cluster.session(host).call("flood_sink" if host.name == sender else "drain_sink", request)

    replies = cluster.subset(link_of).each(take_part).all()
    return [
        {
            "from": sender,
            "to": receiver,
            "measured_bps": replies[receiver]["measured_bps"],
            "limit_bps": min(
                filter(None, (replies[end]["limit_bps"] for end in (sender, receiver))), default=None
            ),
        }
        for sender, receiver in links
    ]
