"""The wiring: a bridge in the hub's namespace, and a veth from it to each host."""

from bpfkit.lab.lab_plan import LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces

_BRIDGE = "switch"
_QUEUES = 4


def start_hub(plan: LabPlan) -> Namespaces:
    setup = [
        "ip link set lo up",
        # Without an address of its own, a bridge takes one from its ports, which a cut would change.
        f"ip link add {_BRIDGE} address 02:00:00:00:00:01 up type bridge mcast_snooping 0",
        f"ip address add {plan.hub_address}/24 dev {_BRIDGE}",
        # A router with no way out answers "unreachable" at once, where a plain host would stay silent.
        "echo 1 >/proc/sys/net/ipv4/ip_forward",
        f"echo 300 >/proc/sys/net/ipv4/neigh/{_BRIDGE}/retrans_time_ms",
    ]
    return Namespaces.create("hub", plan.id, "\n".join(setup))


def connect(plan: LabPlan, host: LabHost, hub: Namespaces, inside: Namespaces) -> None:
    options = plan.options
    nic = host.interface
    count = _QUEUES if options.multiqueue else 1
    queues = f"numtxqueues {count} numrxqueues {count}"
    # The hub keeps the machine's /proc, so a path there names the host's namespace.
    peer = f"peer name {nic} {queues} netns /proc/{inside.pid}/ns/net"
    hub.batch("ip", [f"link add {host.name} {queues} master {_BRIDGE} up type veth {peer}"])
    commands = ["link set lo up", f"address add {host.address}/24 dev {nic}", f"link set {nic} up"]
    commands.append(f"route add default via {plan.hub_address}")
    if host.address6:
        commands.append(f"address add {host.address6}/64 dev {nic} nodad")
    inside.batch("ip", commands)
    if options.multiqueue:
        inside.batch("tc", [f"qdisc add dev {nic} root mq"])
    if options.link_bps:
        _shape(hub, host.name, options.link_bps)


def add_docker_bridge(inside: Namespaces) -> None:
    """Add the bridge that every real Docker host has, at the address that they all have."""
    inside.batch("ip", ["link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0"])


def set_plugged(hub: Namespaces, host: LabHost, plugged: bool) -> None:
    """Take the host's port off the bridge, or put it back. Its own link stays up, and nobody is told."""
    master = f"master {_BRIDGE}" if plugged else "nomaster"
    hub.batch("ip", [f"link set {host.name} {master}", f"neighbour flush to {host.address}"])


def _shape(hub: Namespaces, port: str, rate_bps: int) -> None:
    """Limit both directions in the hub. What the host sends can be queued only on a detour through an ifb."""
    burst_bytes = max(rate_bps // 8 // 250, 128 * 1024)
    bucket = f"root tbf rate {rate_bps}bit burst {burst_bytes} latency 50ms"
    detour = f"from-{port}"
    hub.batch("ip", [f"link add {detour} up type ifb"])
    hub.batch(
        "tc",
        [
            f"qdisc add dev {port} {bucket}",
            f"qdisc add dev {detour} {bucket}",
            f"qdisc add dev {port} ingress",
            f"filter add dev {port} ingress u32 match u32 0 0 action mirred egress redirect dev {detour}",
        ],
    )
