"""An outgoing limit in a Mellanox NIC itself, on the traffic class that the job's RDMA uses."""

from __future__ import annotations

import re
import time

from bpfkit.common.format import format_rate
from bpfkit.host import network
from bpfkit.host.base import BadInput, Command, Json, Problem, attempt
from bpfkit.host.conditions.control import Control, checked_rate, path_to_peers
from bpfkit.host.jobs import data_path

GBIT = 10**9
CLASSES = 8


def parse_qos(text: str) -> Json:
    """From `mlnx_qos -a`: each class's limit in Gbit/s (0 is none), and the maps that lead to a class."""
    limits, class_of_priority = {}, {}
    for block in re.split(r"^(?=tc: )", text, flags=re.M)[1:]:
        head = re.match(r"tc: (\d) ratelimit: (?:unlimited|([\d.]+) ([GM])bps)", block)
        if head:
            limits[int(head[1])] = float(head[2] or 0) / (1000 if head[3] == "M" else 1)
            class_of_priority.update(
                {int(n): int(head[1]) for n in re.findall(r"^\s+priority:\s+(\d)", block, re.M)}
            )
    priority_of_dscp = {
        int(dscp): int(priority)
        for priority, listed in re.findall(r"prio:(\d) dscp:([\d,\s]+)", text)
        for dscp in re.findall(r"\d+", listed)
    }
    trust = re.search(r"Priority trust state: (\w+)", text)
    return {
        "limits": [limits.get(number) for number in range(CLASSES)],
        "class_of_priority": class_of_priority,
        "priority_of_dscp": priority_of_dscp,
        "trust": trust[1] if trust else "pcp",
    }


def traffic_class(state: Json, tos: int, service_level: int) -> int:
    dscp = tos >> 2
    priority = (
        state["priority_of_dscp"].get(dscp, dscp >> 3) if state["trust"] == "dscp" else service_level & 7
    )
    if priority not in state["class_of_priority"]:
        raise Problem(f"mlnx_qos shows no class for priority {priority}; name one with --class")
    return int(state["class_of_priority"][priority])


def read_port(port: str) -> Json:
    output = attempt(["mlnx_qos", "-i", port, "-a"])
    state = parse_qos(output.out)
    if output.code or "Rate limit is not supported" in output.text or None in state["limits"]:
        said = output.text.splitlines()[-1] if output.text else "nothing"
        raise Problem(f"{port} takes no rate limit from mlnx_qos, which said: {said}; use `bpfkit tc add`")
    return state


def class_in_use(port: str, state: Json, request: Json) -> int:
    variables = data_path.nccl_variables(request)
    try:
        tos, level = (int(variables.get(name, "0"), 0) for name in ("NCCL_IB_TC", "NCCL_IB_SL"))
    except ValueError as error:
        raise BadInput(f"NCCL_IB_TC and NCCL_IB_SL must be numbers ({error})") from None
    forced = (network.forced_tos(adapter) for adapter in network.rdma_adapters(port))
    return traffic_class(state, next((value for value in forced if value is not None), tos), level)


def _write(port: str, state: Json, limits: list[float]) -> list[Command]:
    if limits == state["limits"]:
        return []
    return [Command(["mlnx_qos", "-i", port, "-r", ",".join(f"{limit:g}" for limit in limits)])]


class Mlnx(Control):
    check_every_s = 2.0

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        interface = path_to_peers(request)["interface"]
        rate, ports = checked_rate(ask, interface), network.physical_ports(interface)
        step = GBIT * len(ports)
        if rate % step:
            nearest = " or ".join(format_rate(n * step) for n in (rate // step, rate // step + 1) if n)
            raise BadInput(f"mlnx_qos takes whole Gbit/s for each port ({', '.join(ports)}); try {nearest}")
        # Ports that the NIC itself bonds have one adapter between them, and so one counter.
        shared = [name for port in ports for name in network.rdma_adapters(port)]
        is_one_adapter = len(shared) == 1
        settings = {}
        for port in ports:
            state = read_port(port)
            number = class_in_use(port, state, request) if ask.get("class") is None else int(ask["class"])
            if not 0 <= number < CLASSES:
                raise BadInput(f"there is no traffic class {number}; they run from 0 to {CLASSES - 1}")
            settings[f"{port} class {number}"] = {
                "value": rate // len(ports),
                "interface": interface,
                "port": port,
                "class": number,
                "adapters": shared if is_one_adapter else network.rdma_adapters(port),
                "ports_per_adapter": len(ports) if is_one_adapter else 1,
            }
        return settings

    def read(self, resource: str, setting: Json) -> Json:
        return read_port(setting["port"])

    def way_back(self, resource: str, state: Json) -> Json:
        if any(limit % 1 for limit in state["limits"]):
            raise Problem(
                f"{resource} has a limit in fractions of a Gbit/s, which mlnx_qos could not write back"
            )
        return {"limits": state["limits"]}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        limits = list(state["limits"])  # mlnx_qos overwrites all eight
        limits[setting["class"]] = setting["value"] / GBIT
        return _write(setting["port"], state, limits)

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        return self.plan(resource, state, {**setting, "value": original["limits"][setting["class"]] * GBIT})

    def mismatch(self, state: Json, setting: Json) -> str | None:
        found = state["limits"][setting["class"]] * GBIT
        if found == setting["value"]:
            return None
        return f"class {setting['class']} reads {format_rate(found) if found else 'unlimited'}"

    def observe(self, state: Json, setting: Json) -> Json:
        began, counters = time.time(), network.rdma_sent_bytes()
        sent = sum(counters.get(adapter, 0) for adapter in setting["adapters"])
        return {
            "read_back": round(state["limits"][setting["class"]] * GBIT) or None,
            "verified": True,
            "bytes": sent // setting["ports_per_adapter"],
            "observed_from": began,  # the count owes nothing to the slow mlnx_qos before it
        }

    def execute(self, command: Command) -> None:
        output = attempt(command.argv)
        if output.code or "Rate limit is not supported" in output.text:  # it exits 0 after that refusal
            raise Problem(f"mlnx_qos changed nothing: {(output.text.splitlines() or ['no output'])[0]}")
