"""Chooses each host's data interface from all hosts' probes. Pure, so every host comes to the same choice."""

from __future__ import annotations

import functools
import ipaddress
from collections.abc import Sequence
from typing import TYPE_CHECKING, Dict, NamedTuple, TypeVar

from bpfkit.errors import BadInput

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, Probe

# Every host works out every host's link, and most of them have the same routes.
_address = functools.lru_cache(maxsize=None)(ipaddress.ip_address)
_network = functools.lru_cache(maxsize=None)(functools.partial(ipaddress.ip_network, strict=False))

NAME_ONE = "name the data interface with --interface, or with bpfkit_interface in the inventory"

ProbeT = TypeVar("ProbeT", bound="Probe")


class Link(NamedTuple):
    interface: str
    address: str  # what peers connect to
    addresses: list[str]  # all that the interface has


Links = Dict[str, Link]  # one network, by host


def own_probe(host: HostSettings, peers: Sequence[ProbeT]) -> ProbeT:
    return next(peer for peer in peers if peer["name"] == host["name"])


def own_link(host: HostSettings, peers: Sequence[Probe]) -> Link:
    return link_of(own_probe(host, peers), peers)


def link_of(probe: Probe, peers: Sequence[Probe]) -> Link:
    return Topology(peers).link(probe)


class Topology:
    """The hosts' links: the one that the user names, or the fastest that all share, or that of the logins."""

    def __init__(self, peers: Sequence[Probe]) -> None:
        self.peers = peers
        self.named = [peer for peer in peers if peer["interface"]]
        self.shared = [] if self.named or len(peers) < 2 else _shared_networks(peers)
        self.faster = self._faster_than_the_logins()

    def link(self, probe: Probe) -> Link:
        return self.faster[probe["name"]] if self.faster else self._routed_link(probe)

    def _faster_than_the_logins(self) -> Links | None:
        fastest = max(self.shared, key=lambda links: speed_of(links, self.peers), default=None)
        if fastest is None:
            return None
        # A login link of unknown speed is a tunnel or a virtual card, and gives way to a real one.
        speeds = (peer["speeds"].get(_route_to(self._target(peer), peer) or "") for peer in self.peers)
        return fastest if speed_of(fastest, self.peers) > min(filter(None, speeds), default=0) else None

    def _target(self, probe: Probe) -> str | None:
        """Choose where a host's route must lead. A host whose interface is named draws the others to it."""
        others = (
            _known_address(peer) for peer in (*self.named, *self.peers) if peer["name"] != probe["name"]
        )
        return next(filter(None, others), None) or _known_address(probe)

    def _routed_link(self, probe: Probe) -> Link:
        target = self._target(probe)
        interface = probe["interface"] or _route_to(target, probe)
        if interface is None:
            raise BadInput(f"{probe['name']} has no route to {target or 'the other hosts'}", NAME_ONE)
        addresses = probe["addresses"].get(interface)
        if not addresses:
            known = ", ".join(probe["addresses"]) or "none; is iproute2 installed?"
            raise BadInput(
                f"{probe['name']} has no interface {interface} with an address (it has {known})", NAME_ONE
            )
        if interface in probe["down"]:
            raise BadInput(f"{interface} is down on {probe['name']}", f"bring it up, or {NAME_ONE}")
        login = probe["login_address"]
        address = login if login and login in addresses else min(addresses, key=_is_ipv6)
        return Link(interface, address, addresses)


def speed_of(links: Links, peers: Sequence[Probe]) -> int:
    """Find a network's speed, which is that of its slowest host. It is 0 unless every host knows its own."""
    return min(peer["speeds"].get(links[peer["name"]].interface, 0) for peer in peers)


def _shared_networks(peers: Sequence[Probe]) -> list[Links]:
    """List the subnets in which every host has an address of its own, and sends to the others from it."""
    subnets = {peer["name"]: _subnets(peer) for peer in peers}
    common = set.intersection(*map(set, subnets.values()))
    shared = []
    for subnet in sorted(common, key=lambda subnet: (_is_ipv6(subnet), subnet)):
        links = {name: found[subnet] for name, found in subnets.items()}
        addresses = [link.address for link in links.values()]
        if len(set(addresses)) < len(peers):  # as with docker0, which leads to no other host
            continue
        towards_next = zip(peers, [*addresses[1:], addresses[0]])
        if all(_route_to(to, peer) == links[peer["name"]].interface for peer, to in towards_next):
            shared.append(links)
    return shared


def _subnets(probe: Probe) -> dict[str, Link]:
    """Find the host's link into each subnet that it is part of. A link that is down has no route."""
    subnets: dict[str, Link] = {}
    for destination, interface, _ in sorted(probe["routes"], key=lambda route: route[2]):
        network, addresses = _network(destination), probe["addresses"].get(interface, [])
        inside = [address for address in addresses if _address(address) in network]
        if inside and network.prefixlen:
            subnets.setdefault(destination, Link(interface, inside[0], addresses))
    return subnets


def _is_ipv6(address: str) -> bool:
    return ":" in address


def _known_address(probe: Probe) -> str | None:
    """Choose an address of that host to aim a route at. The one that we logged in to needs no shared DNS."""
    named = probe["addresses"].get(probe["interface"] or "")
    address: str | None = min(named, key=_is_ipv6) if named else probe["login_address"]
    return address if address and not _address(address).is_loopback else None


def _route_to(target: str | None, probe: Probe) -> str | None:
    def leads_there(destination: str) -> bool:
        network = _network(destination)
        return _address(target) in network if target else network.prefixlen == 0

    routes = [route for route in probe["routes"] if leads_there(route[0])]
    best = max(routes, key=lambda route: (_network(route[0]).prefixlen, -route[2]), default=None)
    return best[1] if best else None
