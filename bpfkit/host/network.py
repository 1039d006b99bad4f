"""This host's interfaces, routes and RDMA adapters."""

from __future__ import annotations

import ipaddress
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host.tools import attempt, which

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import Network
    from bpfkit.protocol.samples import Traffic

DETOUR = "bpfkit-delay"  # the ifb device on which netem delays what has already been received

_NET = "/sys/class/net"
_RDMA = "/sys/class/infiniband"
_INFINIBAND_LINK = "32"  # ARPHRD_INFINIBAND
# These report a speed that means nothing.
_VIRTUAL_DRIVERS = {"virtio_net", "hv_netvsc", "vif", "vmxnet3", "ena", "gve"}


class Connection(NamedTuple):
    """A TCP connection with another machine."""

    peer: str
    ports: tuple[int, int]  # here and there
    uid: int


def addresses_and_routes() -> Network:
    if not which("ip"):
        return {"addresses": {}, "routes": []}
    return parse_ip(
        attempt(["ip", "-o", "-force", "-batch", "-"], "address show\nroute show table all\n").out
    )


def parse_ip(text: str) -> Network:
    """Read the addresses of each interface, and the routes of the main table."""
    addresses: dict[str, list[str]] = {}
    routes = []
    for words in map(str.split, text.splitlines()):
        after = dict(zip(words, words[1:]))
        if len(words) > 3 and words[2] in ("inet", "inet6"):
            if after.get("scope") != "link":
                addresses.setdefault(words[1], []).append(words[3].partition("/")[0])
        elif "dev" in after and after.get("table", "main") == "main" and "linkdown" not in words:
            if words[0] == "default":
                words[0] = "::/0" if "pref" in after else "0.0.0.0/0"
            if "." in words[0] or ":" in words[0]:
                routes.append((words[0], after["dev"], int(after.get("metric", 0))))
    return {"addresses": addresses, "routes": routes}


def physical_ports(interface: str) -> list[str]:
    """List the ports that carry the traffic of a bond, VLAN or bridge; a plain interface is its own."""
    folder = f"{_NET}/{interface}"
    if read_if_there(f"{folder}/bonding/mode").startswith("active-backup"):
        lower = read_if_there(f"{folder}/bonding/active_slave").split()
    else:
        lower = [name[len("lower_") :] for name in list_folder(folder) if name.startswith("lower_")]
    return [port for name in lower for port in physical_ports(name)] or [interface]


def link_speed_bps(interface: str) -> int | None:
    """Add up the speeds of an interface's ports. None for a virtual link, or where it is not known."""
    total = 0
    for port in physical_ports(interface):
        driver = os.path.basename(os.path.realpath(f"{_NET}/{port}/device/driver"))
        speed = read_if_there(f"{_NET}/{port}/speed")
        if os.path.exists(f"{_NET}/{port}/device") and driver not in _VIRTUAL_DRIVERS and speed.isdigit():
            total += int(speed) * 10**6
    return total or None


def is_down(interface: str) -> bool:
    return read_if_there(f"{_NET}/{interface}/operstate") in ("down", "lowerlayerdown")


def traffic(interface: str | None = None) -> Traffic:
    """Count what has left and reached this host, or one interface of it, each byte once."""
    sent, received = counters(["tx_bytes", "rx_bytes"], interface)
    return {"sent_bytes": sent, "received_bytes": received}


def counters(wanted: Sequence[str], interface: str | None = None) -> list[int]:
    """Add up some of the kernel's statistics over all ports, or over those of one interface."""
    listed = physical_ports(interface) if interface else list_folder(_NET)
    names = [name for name in listed if name not in ("lo", DETOUR) and physical_ports(name) == [name]]
    return [
        sum(int(read_if_there(f"{_NET}/{name}/statistics/{counter}") or 0) for name in names)
        for counter in wanted
    ]


def tcp_buffer_bytes() -> int | None:
    """Find how far a TCP connection's buffers may grow: the smaller of those for sending and receiving."""
    sizes = (read_if_there(f"/proc/sys/net/ipv4/tcp_{way}mem").split() for way in "rw")
    return min((int(size[-1]) for size in sizes if size), default=None)


def tcp_connections() -> list[Connection]:
    return parse_connections(read_if_there("/proc/net/tcp") + "\n" + read_if_there("/proc/net/tcp6"))


def parse_connections(text: str) -> list[Connection]:
    """Read the established ones. The kernel prints an address as 32-bit words, in the processor's order."""

    def address(digits: str) -> str:
        words = (int(digits[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(digits), 8))
        found = ipaddress.ip_address(b"".join(words))
        return str(getattr(found, "ipv4_mapped", None) or found)

    rows = re.findall(r"^ *\d+: (\w+):(\w+) (\w+):(\w+) 01 \S+ \S+ \S+ +(\d+)", text, re.M)
    return [
        Connection(address(far), (int(near_port, 16), int(far_port, 16)), int(uid))
        for near, near_port, far, far_port, uid in rows
        if near != far and not ipaddress.ip_address(address(far)).is_loopback
    ]


def nfs_bytes() -> Traffic:
    return parse_mountstats(read_if_there("/proc/self/mountstats"))


def parse_mountstats(text: str) -> Traffic:
    """Count what NFS servers were sent and have sent. Mounts of one export repeat the same line."""
    rows = [line.split() for line in set(re.findall(r"^\s*bytes:\s+((?:\d+ ){5}\d+.*)", text, re.M))]
    return {"sent_bytes": sum(int(r[5]) for r in rows), "received_bytes": sum(int(r[4]) for r in rows)}


def rdma_adapters(port: str | None = None) -> list[str]:
    return list_folder(f"{_NET}/{port}/device/infiniband" if port else _RDMA)


def rdma_sent_bytes() -> dict[str, int]:
    """Count by adapter. An InfiniBand port counts all that it sends, so the bytes of IPoIB are taken off."""

    def ipoib_bytes(adapter: str) -> int:
        names = list_folder(f"{_RDMA}/{adapter}/device/net")
        ipoib = (name for name in names if read_if_there(f"{_NET}/{name}/type") == _INFINIBAND_LINK)
        return sum(int(read_if_there(f"{_NET}/{name}/statistics/tx_bytes") or 0) for name in ipoib)

    def words_sent(adapter: str) -> int:
        ports = f"{_RDMA}/{adapter}/ports"
        return sum(
            int(read_if_there(f"{ports}/{n}/counters/port_xmit_data") or 0) for n in list_folder(ports)
        )

    return {adapter: 4 * words_sent(adapter) - ipoib_bytes(adapter) for adapter in rdma_adapters()}


def forced_tos(adapter: str) -> int | None:
    """Read the ToS byte that the administrator forces on all of an adapter's RoCE traffic, if any."""
    _, found, value = read_if_there(f"{_RDMA}/{adapter}/tc/1/traffic_class").partition("Global tclass=")
    return int(value.split()[0]) if found and value.split()[0].isdigit() else None
