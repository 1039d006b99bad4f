"""Words which network the hosts use and why, for a start and for `doctor`. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bpfkit.common.format import first_few, format_rate
from bpfkit.errors import BadInput, fold
from bpfkit.host.topology import Topology, speed_of
from bpfkit.protocol.hosts import Probe


class Doubt(NamedTuple):
    """A reason to think that another interface would be the right one."""

    found: str
    fix: str


def reason(network: Topology, probe: Probe) -> str:
    if probe["interface"]:
        return "as named"
    if network.named:
        return f"the route to the interface named for {network.named[0]['name']}"
    if network.faster:
        return "the fastest network that all hosts share"
    if len(network.peers) < 2:
        return "there is no other host"
    return "the network by which they are reached; the hosts share none that is known to be faster"


def doubts(network: Topology, probe: Probe) -> Iterator[Doubt]:
    if network.named or len(network.peers) < 2:
        return
    name, speeds, chosen = probe["name"], probe["speeds"], network.link(probe).interface
    shared = {links[name].interface: links for links in network.shared}
    fastest = max(speeds, key=speeds.__getitem__, default=chosen)
    if fastest not in shared and speeds.get(fastest, 0) > speeds.get(chosen, 0):
        lacking = [peer["name"] for peer in network.peers if fastest not in peer["speeds"]]
        why = (
            f"is down or absent on {first_few(lacking, 4)}" if lacking else "is in no subnet of all the hosts"
        )
        yield Doubt(
            f"{fastest} runs at {format_rate(speeds[fastest])}, but {why}",
            f"mend that, or choose with `--interface {fastest}` or `--interface {chosen}`",
        )
    for other, links in shared.items():
        if other != chosen and not network.faster and not speed_of(links, network.peers):
            yield Doubt(
                f"the hosts also share {other}, whose speed is not known",
                f"compare `bpfkit net check --interface {other}`, and name the faster one with --interface",
            )


def with_interfaces(peers: Sequence[Probe], interfaces: Mapping[str, str]) -> list[Probe]:
    return [{**peer, "interface": interfaces.get(peer["name"], peer["interface"])} for peer in peers]


def notes(peers: Sequence[Probe], earlier: Mapping[str, str] = {}) -> list[str]:
    """Say what a start on several hosts will use. `earlier` has the interfaces that a sweep keeps to."""
    if len(peers) < 2:
        return []
    network, said = Topology(with_interfaces(peers, earlier)), []
    for peer in network.peers:
        with suppress(BadInput):  # the host itself refuses, with the cause
            name, interface = peer["name"], network.link(peer).interface
            speed = peer["speeds"].get(interface)
            link = f"{interface} at {format_rate(speed)}" if speed else interface
            why = "as in the sweep's earlier runs" if name in earlier else reason(network, peer)
            said.append((name, f"using {link} ({why})"))
            said += [(name, f"warning: {found}; {fix}") for found, fix in doubts(network, peer)]
    return fold(said)
