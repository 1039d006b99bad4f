"""The wiring: a bridge for each network in the hub's namespace, and a veth from it to each host."""

from bpfkit.lab.lab_plan import LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces

MANAGEMENT_NIC = "mgmt0"
_BRIDGE = "switch"  # the one that logins come through
_DATA_BRIDGE = "fabric"
_UNSHAPED_BPS = 100 * 10**9  # what a data link with no rate says of itself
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
    if plan.options.management_bps:
        setup.append(f"ip link add {_DATA_BRIDGE} up type bridge mcast_snooping 0")
    return Namespaces.create("hub", plan.id, "\n".join(setup))


def connect(plan: LabPlan, host: LabHost, hub: Namespaces, inside: Namespaces) -> None:
    options = plan.options
    nic = host.interface
    count = _QUEUES if options.multiqueue else 1
    queues = f"numtxqueues {count} numrxqueues {count}"
    # The hub keeps the machine's /proc, so a path there names the host's namespace.
    there = f"netns /proc/{inside.pid}/ns/net"
    veths = [f"link add {host.name} {queues} up type veth peer name {nic} {queues} {there}"]
    commands = ["link set lo up", f"address add {host.address}/24 dev {nic}", f"link set {nic} up"]
    if options.management_bps:
        veths.append(f"link add {_management_port(host)} up type veth peer name {MANAGEMENT_NIC} {there}")
        commands.append(f"address add {host.login_address}/24 dev {MANAGEMENT_NIC}")
        commands.append(f"link set {MANAGEMENT_NIC} up")
    commands.append(f"route add default via {plan.hub_address}")
    if host.address6:
        commands.append(f"address add {host.address6}/64 dev {nic} nodad")
    hub.batch("ip", [*veths, *(f"link set {port} master {to}" for port, to in _bridges(plan, host).items())])
    inside.batch("ip", commands)
    if options.multiqueue:
        inside.batch("tc", [f"qdisc add dev {nic} root mq"])
    if options.link_bps:
        _shape(hub, host.name, options.link_bps)
    if options.management_bps:
        _shape(hub, _management_port(host), options.management_bps)
        _show_as_card(inside, MANAGEMENT_NIC, options.management_bps)
        _show_as_card(inside, nic, options.link_bps or _UNSHAPED_BPS)


def add_docker_bridge(inside: Namespaces) -> None:
    """Add the bridge that every real Docker host has, at the address that they all have."""
    inside.batch("ip", ["link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0"])


def set_plugged(plan: LabPlan, hub: Namespaces, host: LabHost, plugged: bool) -> None:
    """Take the host's ports off their bridges, or put them back. Its links stay up, and nobody is told."""
    commands = [
        f"link set {port} master {bridge}" if plugged else f"link set {port} nomaster"
        for port, bridge in _bridges(plan, host).items()
    ]
    hub.batch("ip", [*commands, f"neighbour flush to {host.login_address}"])


def _management_port(host: LabHost) -> str:
    return f"{host.name}-m"


def _bridges(plan: LabPlan, host: LabHost) -> dict[str, str]:
    """Give the bridge of each of a host's ports in the hub."""
    if plan.options.management_bps:
        return {host.name: _DATA_BRIDGE, _management_port(host): _BRIDGE}
    return {host.name: _BRIDGE}


def _show_as_card(inside: Namespaces, nic: str, rate_bps: int) -> None:
    """Cover a veth's folder in the host's /sys with one that has a device and a speed, as a card's has."""
    inside.run(
        f"""set -e
        mkdir -p /run/nics/{nic}/veth /run/nics/{nic}/card/device
        cd /run/nics/{nic}
        mount -n --bind /sys/class/net/{nic}/ veth
        mount -n --make-private veth
        ln -s "$PWD"/veth/* card
        rm card/speed
        echo {rate_bps // 10**6} >card/speed
        mount -n --bind card /sys/class/net/{nic}/"""
    )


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
