"""The lab's networks: the wiring of emulated hosts, with a router, a second network, rates and cuts."""

from bpfkit.lab.lab_plan import LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces
from bpfkit.remote.emulation.wiring import SWITCH, Cable, add_bridges, plug_in

MANAGEMENT_NIC = "mgmt0"
_DATA_BRIDGE = "fabric"  # beside the switch, which logins come through
_UNSHAPED_BPS = 100 * 10**9  # what a data link with no rate says of itself
_QUEUES = 4


def start_hub(plan: LabPlan) -> Namespaces:
    # A router with no way out answers "unreachable" at once, where a plain host would stay silent.
    hub = Namespaces.create("hub", plan.id, "echo 1 >/proc/sys/net/ipv4/ip_forward")
    add_bridges(hub, [SWITCH, _DATA_BRIDGE] if plan.options.management_bps else [SWITCH])
    hub.run(
        f"ip address add {plan.hub_address}/24 dev {SWITCH} && "
        f"echo 300 >/proc/sys/net/ipv4/neigh/{SWITCH}/retrans_time_ms"
    )
    return hub


def connect(plan: LabPlan, host: LabHost, hub: Namespaces, inside: Namespaces) -> None:
    options = plan.options
    nic = host.interface
    plug_in(hub, inside, _cables(plan, host))
    commands = [f"route add default via {plan.hub_address}"]
    if host.address6:
        commands.append(f"address add {host.address6}/64 dev {nic} nodad")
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
        f"link set {cable.port} master {cable.bridge}" if plugged else f"link set {cable.port} nomaster"
        for cable in _cables(plan, host)
    ]
    hub.batch("ip", [*commands, f"neighbour flush to {host.login_address}"])


def _management_port(host: LabHost) -> str:
    return f"{host.name}-m"


def _cables(plan: LabPlan, host: LabHost) -> list[Cable]:
    data = Cable(host.name, host.interface, host.address, queues=_QUEUES if plan.options.multiqueue else 1)
    if not plan.options.management_bps:
        return [data]
    management = Cable(_management_port(host), MANAGEMENT_NIC, host.login_address)
    return [data._replace(bridge=_DATA_BRIDGE), management]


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
