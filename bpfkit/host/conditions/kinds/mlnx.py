"""An outgoing limit in a Mellanox NIC itself, on the traffic class that the job's RDMA uses."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bpfkit.common.format import format_limit, format_rate
from bpfkit.errors import BadInput, Problem
from bpfkit.host import network
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.links import BandwidthLimit, link_details, traffic_through
from bpfkit.host.jobs.data_path import nccl_variables_in_scope
from bpfkit.host.tools import Command, attempt, which

if TYPE_CHECKING:
    from typing import TypedDict

    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Observation, PortLimit, Scope, Setting
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.samples import Reading

    class PortSetting(Setting):
        ports_per_adapter: int

    class Original(TypedDict):
        limits: list[float]


GBIT = 10**9
CLASSES = 8
_REFUSAL = "Rate limit is not supported"  # mlnx_qos exits 0 after it
_CLASS_UNSEEN = (
    "`ethtool -S` gives no count for each priority, so nothing shows that the job's traffic takes the class "
    "that the mlnx limit is on; install ethtool, or use --limiter tc"
)


class Qos(NamedTuple):
    limits: list[float]  # of each class, in Gbit/s; 0 is none
    class_of_priority: dict[int, int]
    priority_of_dscp: dict[int, int]
    trust: str

    def class_of(self, tos: int, service_level: int) -> int:
        dscp = tos >> 2
        priority = self.priority_of_dscp.get(dscp, dscp >> 3) if self.trust == "dscp" else service_level & 7
        if priority not in self.class_of_priority:
            raise Problem(f"mlnx_qos shows no class for priority {priority}", "name one with --class")
        return self.class_of_priority[priority]


def parse_qos(text: str) -> Qos | None:
    """Read the output of `mlnx_qos -a`. None unless it shows a limit for every class."""
    limits, class_of_priority = {}, {}
    for block in re.split(r"^(?=tc: )", text, flags=re.M)[1:]:
        head = re.match(r"tc: (\d) ratelimit: (?:unlimited|([\d.]+) ([GM])bps)", block)
        if head:
            limits[int(head[1])] = float(head[2] or 0) / (1000 if head[3] == "M" else 1)
            for priority in re.findall(r"^\s+priority:\s+(\d)", block, re.M):
                class_of_priority[int(priority)] = int(head[1])
    if any(number not in limits for number in range(CLASSES)):
        return None
    priority_of_dscp = {
        int(dscp): int(priority)
        for priority, listed in re.findall(r"prio:(\d) dscp:([\d,\s]+)", text)
        for dscp in re.findall(r"\d+", listed)
    }
    trust = re.search(r"Priority trust state: (\w+)", text)
    in_order = [limits[number] for number in range(CLASSES)]
    return Qos(in_order, class_of_priority, priority_of_dscp, trust[1] if trust else "pcp")


def read_port(port: str) -> Qos:
    output = attempt(["mlnx_qos", "-i", port, "-a"])
    state = parse_qos(output.out)
    if output.code or _REFUSAL in output.text or state is None:
        said = output.text.splitlines()[-1] if output.text else "nothing"
        raise Problem(f"{port} takes no rate limit from mlnx_qos, which said: {said}", "use `bpfkit tc add`")
    return state


def sent_by_priority(port: str) -> dict[int, int]:
    """Read the port's own counts of bytes, which hold RoCE too. Empty if it gives none."""
    text = attempt(["ethtool", "-S", port]).out if which("ethtool") else ""
    return {
        int(priority): int(sent)
        for priority, sent in re.findall(r"^\s*tx_prio(\d)_bytes: (\d+)$", text, re.M)
    }


def class_in_use(port: str, state: Qos, variables: Mapping[str, str]) -> int:
    """Find the class that NCCL's traffic takes, given its variables."""
    try:
        tos = int(variables.get("NCCL_IB_TC", "0"), 0)
        level = int(variables.get("NCCL_IB_SL", "0"), 0)
    except ValueError as error:
        raise BadInput(f"NCCL_IB_TC and NCCL_IB_SL must be numbers ({error})") from None
    forced = (network.forced_tos(adapter) for adapter in network.rdma_adapters(port))
    return state.class_of(next((value for value in forced if value is not None), tos), level)


class Mlnx(BandwidthLimit["PortSetting", Qos, "Original"]):
    order = 11
    data_path = "rdma"
    tools: ClassVar = {"mlnx_qos": "mlnx-tools"}
    check_every_s = 2.0
    enforced_with = "the NIC's rate limiter (mlnx_qos)"
    most_elsewhere = 0.25
    tells_hosts_apart = False

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PortSetting]:
        whole = self.checked_rate(ask, host, scope)
        rate, ports = int(whole["value"]), network.physical_ports(whole["interface"])
        step = GBIT * len(ports)
        if rate % step:
            nearest = " or ".join(format_rate(n * step) for n in (rate // step, rate // step + 1) if n)
            raise BadInput(
                f"mlnx_qos takes whole Gbit/s for each port ({', '.join(ports)})", f"try {nearest}"
            )
        # Ports that the NIC itself bonds have one adapter between them, and so one counter.
        shared = [name for port in ports for name in network.rdma_adapters(port)]
        is_one_adapter = len(shared) == 1
        settings: dict[str, PortSetting] = {}
        for port in ports:
            state, number = read_port(port), ask.get("class")
            if number is None:
                number = class_in_use(port, state, nccl_variables_in_scope(host, scope))
            if not 0 <= number < CLASSES:
                raise BadInput(f"there is no traffic class {number}", f"they run from 0 to {CLASSES - 1}")
            settings[f"{port} class {number}"] = {
                "value": rate // len(ports),
                "interface": whole["interface"],
                "port": port,
                "class": number,
                "adapters": shared if is_one_adapter else network.rdma_adapters(port),
                "ports_per_adapter": len(ports) if is_one_adapter else 1,
                "counts_by_class": bool(sent_by_priority(port)),
            }
        return settings

    def read(self, resource: str, setting: PortSetting) -> Qos:
        return read_port(setting["port"])

    def way_back(self, resource: str, state: Qos) -> Original:
        if any(limit % 1 for limit in state.limits):
            raise Problem(
                f"{resource} has a limit in fractions of a Gbit/s, which mlnx_qos could not write back"
            )
        return {"limits": state.limits}

    def plan(self, resource: str, state: Qos, setting: PortSetting) -> list[Command]:
        return _set_limit(state, setting, setting["value"] / GBIT)

    def plan_undo(self, resource: str, state: Qos, setting: PortSetting, original: Original) -> list[Command]:
        return _set_limit(state, setting, original["limits"][setting["class"]])

    def mismatch(self, state: Qos, setting: PortSetting) -> str | None:
        found = state.limits[setting["class"]] * GBIT
        if found == setting["value"]:
            return None
        return f"class {setting['class']} reads {format_limit(found or None)}"

    def observe(self, state: Qos, setting: PortSetting) -> Observation:
        began = time.time()
        if setting.get("counts_by_class"):
            counts = sent_by_priority(setting["port"]).items()
            sent = sum(count for one, count in counts if state.class_of_priority.get(one) == setting["class"])
        else:
            counters = network.rdma_sent_bytes()
            sent = (
                sum(counters.get(adapter, 0) for adapter in setting["adapters"])
                // setting["ports_per_adapter"]
            )
        return {
            "read_back": round(state.limits[setting["class"]] * GBIT) or None,
            "verified": True,
            "bytes": sent,
            "observed_from": began,  # the count owes nothing to the slow mlnx_qos before it
        }

    def execute(self, command: Command) -> None:
        output = attempt(command.argv)
        if output.code or _REFUSAL in output.text:
            raise Problem(f"mlnx_qos changed nothing: {(output.text.splitlines() or ['no output'])[0]}")

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        link = link_details(held, host, scope)
        classes = {condition["port"]: condition["class"] for condition in held}
        ports: list[PortLimit] = []
        for port in network.physical_ports(link["interface"]):
            state, number = read_port(port), classes.get(port)
            if number is None:
                number = class_in_use(port, state, nccl_variables_in_scope(host, scope))
            limits = [round(limit * GBIT) or None for limit in state.limits]
            ports.append({"port": port, "class": number, "rate_bps": limits[number], "limits_bps": limits})
        rates = [port["rate_bps"] or 0 for port in ports]
        return {**link, "rate_bps": sum(rates) if all(rates) else None, "ports": ports}

    def remarks(self, held: Held, in_force: Sequence[Held]) -> list[str]:
        return [] if held.get("counts_by_class") else [f"a run's times are withheld, because {_CLASS_UNSEEN}"]

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """The class is worked out from NCCL's variables, which a script or an image may set unseen."""
        proof = super().prove(readings, evidence)
        return proof if readings[0].get("counts_by_class") else proof._replace(doubts=[_CLASS_UNSEEN])

    def wrong_path(self, counted: int, evidence: Evidence) -> str | None:
        others = {"socket": "it used sockets, not RDMA", "nvlink": "it used NVLink, not RDMA"}
        return others.get(evidence.data_path or "")

    def split_traffic(self, counted: int, evidence: Evidence) -> tuple[int, int]:
        """RDMA has gone round if it took another adapter, or another class."""
        ports = [readings for kind, readings in evidence.conditions() if kind.name == self.name]
        limited = {adapter for readings in ports for adapter in readings[0].get("adapters", [])}
        through = sum(count for adapter, count in evidence.rdma_bytes.items() if adapter in limited)
        if all(readings[0].get("counts_by_class") for readings in ports):
            through = min(through, sum(traffic_through(readings)[0] for readings in ports))
        return through, sum(evidence.rdma_bytes.values()) - through


def _set_limit(state: Qos, setting: PortSetting, gbit: float) -> list[Command]:
    limits = list(state.limits)  # mlnx_qos overwrites all eight
    limits[setting["class"]] = gbit
    if limits == state.limits:
        return []
    return [Command(["mlnx_qos", "-i", setting["port"], "-r", ",".join(f"{limit:g}" for limit in limits)])]
