"""Chooses each host's data interface from all hosts' probes. Pure, so every host comes to the same choice."""

from __future__ import annotations

import functools
import ipaddress

from bpfkit.host.base import BadInput, Json

# Every host works out every host's link, and most of them have the same routes.
_address = functools.lru_cache(maxsize=None)(ipaddress.ip_address)
_network = functools.lru_cache(maxsize=None)(functools.partial(ipaddress.ip_network, strict=False))


class Link:
    def __init__(self, interface: str, address: str, addresses: list[str]) -> None:
        self.interface = interface
        self.address = address  # what peers connect to
        self.addresses = addresses  # all that the interface has


def own_probe(request: Json) -> Json:
    probe: Json = next(peer for peer in request["peers"] if peer["name"] == request["host"]["name"])
    return probe


def link_of(probe: Json, peers: list[Json]) -> Link:
    others = (_known_address(peer) for peer in peers if peer["name"] != probe["name"])
    target = next((address for address in others if address), None)
    interface = probe["interface"] or _route_to(target or _known_address(probe), probe)
    if interface is None:
        raise BadInput(
            f"{probe['name']} has no route to {target or 'the other hosts'}; "
            "name its data interface with bpfkit_interface in the inventory"
        )
    addresses = probe["addresses"].get(interface)
    if not addresses:
        known = ", ".join(probe["addresses"]) or "none; is iproute2 installed?"
        raise BadInput(f"{probe['name']} has no interface {interface} with an address (it has {known})")
    login = probe["login_address"]
    return Link(interface, login if login in addresses else min(addresses, key=_is_ipv6), addresses)


def _is_ipv6(address: str) -> bool:
    return ":" in address


def _known_address(probe: Json) -> str | None:
    """An address of that host to aim a route at. The one that we logged in to needs no shared DNS."""
    named = probe["addresses"].get(probe["interface"])
    address: str | None = min(named, key=_is_ipv6) if named else probe["login_address"]
    return address if address and not _address(address).is_loopback else None


def _route_to(target: str | None, probe: Json) -> str | None:
    def leads_there(destination: str) -> bool:
        network = _network(destination)
        return _address(target) in network if target else network.prefixlen == 0

    routes = [route for route in probe["routes"] if leads_there(route[0])]
    best = max(routes, key=lambda route: (_network(route[0]).prefixlen, -route[2]), default=None)
    return best[1] if best else None
