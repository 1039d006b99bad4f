"""How hosts on one machine are wired: a bridge in a hub's namespace, and a veth from it to each host.

Emulated hosts and the lab's are both wired this way.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

SWITCH = "switch"


class Network(Protocol):
    """A network namespace."""

    @property
    def pid(self) -> int:
        """A process that is in it."""

    def batch(self, program: str, commands: Sequence[str]) -> None:
        """Run several `ip` or `tc` commands in one process."""


class Cable(NamedTuple):
    port: str  # its end in the hub
    interface: str  # its end in the host
    address: str
    bridge: str = SWITCH
    queues: int = 1


def add_bridges(hub: Network, names: Sequence[str]) -> None:
    # Without an address of its own, a bridge takes one from its ports, which a cut would change.
    bridges = (
        f"link add {name} address 02:00:00:00:00:{number:02x} up type bridge mcast_snooping 0"
        for number, name in enumerate(names, 1)
    )
    hub.batch("ip", ["link set lo up", *bridges])


def plug_in(hub: Network, host: Network, cables: Sequence[Cable]) -> None:
    in_hub, in_host = [], ["link set lo up"]
    for cable in cables:
        queues = f"numtxqueues {cable.queues} numrxqueues {cable.queues}"
        # The hub keeps the machine's /proc, so a path there names the host's namespace.
        far_end = f"{cable.interface} {queues} netns /proc/{host.pid}/ns/net"
        in_hub.append(f"link add {cable.port} {queues} up type veth peer name {far_end}")
        in_hub.append(f"link set {cable.port} master {cable.bridge}")
        in_host.append(f"address add {cable.address}/24 dev {cable.interface}")
        in_host.append(f"link set {cable.interface} up")
    hub.batch("ip", in_hub)
    host.batch("ip", in_host)
