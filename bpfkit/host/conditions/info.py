"""What is set on this host right now. Needs no root."""

from __future__ import annotations

from bpfkit.host import network, topology
from bpfkit.host.base import Json
from bpfkit.host.conditions.ledger import conditions_in_force


def describe_conditions(request: Json) -> Json:
    family = request["family"]
    held = [entry for entry in conditions_in_force() if entry["kind"].partition("_")[0] == family]
    if family == "gpu":
        return {"conditions": held, **_gpus()}
    peers = request["peers"]
    interface = (
        held[0]["interface"] if held else topology.link_of(topology.own_probe(request), peers).interface
    )
    details = {"tc": _tc, "mlnx": _mlnx, "ip": _ip}[family](interface, held, request)
    return {
        "conditions": held,
        "interface": interface,
        "link_bps": network.link_speed_bps(interface),
        **details,
    }


def _tc(interface: str, held: list[Json], request: Json) -> Json:
    from bpfkit.host.conditions.tc import Tc

    state = Tc().read(interface, {})
    return {"rate_bps": state["rate_bps"], "bytes": state["bytes"], "foreign": state["foreign"]}


def _mlnx(interface: str, held: list[Json], request: Json) -> Json:
    from bpfkit.host.conditions import mlnx

    classes = {entry["port"]: entry["class"] for entry in held}
    ports = []
    for port in network.physical_ports(interface):
        state = mlnx.read_port(port)
        number = classes[port] if port in classes else mlnx.class_in_use(port, state, request)
        limits = [round(limit * mlnx.GBIT) or None for limit in state["limits"]]
        ports.append({"port": port, "class": number, "rate_bps": limits[number], "limits_bps": limits})
    rates = [port["rate_bps"] for port in ports]
    return {"rate_bps": sum(rates) if all(rates) else None, "ports": ports}


def _ip(interface: str, held: list[Json], request: Json) -> Json:
    # Only root may list rules, so this is the watcher's last reading.
    values = {entry["kind"]: entry["read_back"] for entry in held if not entry["drift"]}
    return {"rate_bps": values.get("ip"), "connections_per_s": values.get("ip_connections")}


def _gpus() -> Json:
    from bpfkit.host import nvidia

    try:
        present = nvidia.gpus()
    except nvidia.NoGpu as absent:
        return {"gpus": [], "notes": [str(absent)]}
    users = nvidia.users_of(present)
    return {"gpus": [{**gpu, "processes": [u for u in users if u["gpu"] == gpu["index"]]} for gpu in present]}
