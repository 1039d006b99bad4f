"""Chooses each host's data interface from all hosts' probes. Pure, so every host comes to the same choice."""

from __future__ import annotations

import functools
import ipaddress
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from bpfkit.errors import BadInput

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, Probe

# Every host works out every host's link, and most of them have the same routes.
_address = functools.lru_cache(maxsize=None)(ipaddress.ip_address)
_network = functools.lru_cache(maxsize=None)(functools.partial(ipaddress.ip_network, strict=False))


ProbeT = TypeVar("ProbeT", bound="Probe")


class Link(NamedTuple):
    interface: str
    address: str  # what peers connect to
    addresses: list[str]  # all that the interface has


def own_probe(host: HostSettings, peers: Sequence[ProbeT]) -> ProbeT:
    return next(peer for peer in peers if peer["name"] == host["name"])


def own_link(host: HostSettings, peers: Sequence[Probe]) -> Link:
    return link_of(own_probe(host, peers), peers)


def link_of(probe: Probe, peers: Sequence[Probe]) -> Link:
    others = (_known_address(peer) for peer in peers if peer["name"] != probe["name"])
    target = next((address for address in others if address), None)
    interface = probe["interface"] or _route_to(target or _known_address(probe), probe)
    if interface is None:
        raise BadInput(
            f"{probe['name']} has no route to {target or 'the other hosts'}",
            "name its data interface with bpfkit_interface in the inventory",
        )
    addresses = probe["addresses"].get(interface)
    if not addresses:
        known = ", ".join(probe["addresses"]) or "none; is iproute2 installed?"
        raise BadInput(f"{probe['name']} has no interface {interface} with an address (it has {known})")
    login = probe["login_address"]
    return Link(interface, login if login and login in addresses else min(addresses, key=_is_ipv6), addresses)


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
