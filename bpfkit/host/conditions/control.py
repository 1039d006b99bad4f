"""What a kind of condition must be able to do."""

from __future__ import annotations

import importlib

from bpfkit.common.format import format_rate
from bpfkit.host import network, topology
from bpfkit.host.base import BadInput, Command, Json, run

NFS_PORT = 2049
LOWEST_BPS, HIGHEST_BPS = 10**6, 400 * 10**9

# Kind -> module and class.
_CONTROLS = {
    "tc": ("tc", "Tc"),
    "mlnx": ("mlnx", "Mlnx"),
    "ip": ("iptables", "Bytes"),
    "ip_connections": ("iptables", "Connections"),
    "gpu_clock": ("gpu", "Clock"),
    "gpu_power": ("gpu", "Power"),
    "gpu_persistence": ("gpu", "Persistence"),
}
KINDS = tuple(_CONTROLS)


class Control:
    """A *setting* is what one resource (an interface, a port, a GPU) should have, with its `value`.

    A *state* is what `read` found there. The methods that take a state are pure.
    """

    check_every_s = 1.0
    exclusive = True  # whether a second setting on a resource replaces the first
    needs: tuple[str, ...] = ()  # kinds that must be set first

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        """Check what was asked against this host, and spell it out for each resource."""
        raise NotImplementedError

    def read(self, resource: str, setting: Json) -> Json:
        raise NotImplementedError

    def way_back(self, resource: str, state: Json) -> Json:
        """What undo needs to know of the state before bpfkit. Refuses one that it could not bring back."""
        return {}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        raise NotImplementedError

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        raise NotImplementedError

    def remains(self, state: Json, setting: Json, original: Json) -> bool:
        """Whether an undo left something behind."""
        return bool(self.plan_undo("", state, setting, original))

    def mismatch(self, state: Json, setting: Json) -> str | None:
        """How the state differs from the setting, in words."""
        raise NotImplementedError

    def observe(self, state: Json, setting: Json) -> Json:
        """What to publish in the ledger: `read_back`, `verified`, and any counts of bytes."""
        raise NotImplementedError

    def execute(self, command: Command) -> None:
        run(command.argv, command.stdin)

    def fallback(self, setting: Json, problem: Exception) -> Json | None:
        """Another setting with the same effect, for a device that refused this one."""
        return None


def control_for(kind: str) -> Control:
    module, name = _CONTROLS[kind]
    control: Control = getattr(importlib.import_module(f".{module}", __package__), name)()
    return control


def path_to_peers(request: Json) -> Json:
    """The data interface, the other hosts' addresses, and the ports that a limit must spare."""
    peers = request["peers"]
    if len(peers) < 2:
        raise BadInput("a network limit needs two hosts or more; list them with -i or -H")
    own = topology.link_of(topology.own_probe(request), peers)
    addresses = {address for peer in peers for address in topology.link_of(peer, peers).addresses}
    others = sorted(addresses - set(own.addresses))
    if not others:
        raise BadInput("the hosts are all the same machine, so there is no traffic between them to limit")
    ssh_ports = {peer["ssh_port"] or 22 for peer in peers}
    return {"interface": own.interface, "peers": others, "spared_ports": sorted({22, NFS_PORT, *ssh_ports})}


def checked_rate(ask: Json, interface: str) -> int:
    rate = round(float(ask["value"]))
    if not LOWEST_BPS <= rate <= HIGHEST_BPS:
        raise BadInput(
            f"{format_rate(rate)} is outside {format_rate(LOWEST_BPS)} to {format_rate(HIGHEST_BPS)}"
        )
    speed = network.link_speed_bps(interface)
    if speed and rate > speed:
        raise BadInput(
            f"{interface} runs at {format_rate(speed)}, so {format_rate(rate)} would limit nothing"
        )
    return rate


def refuse_under_rdma(request: Json) -> None:
    """tc and iptables never see RDMA, so a limit on such a job would only look like one."""
    if request.get("job") or request.get("force") or not network.rdma_adapters():
        return
    from bpfkit.host.jobs.data_path import runs_on_rdma

    for run_id in runs_on_rdma(request):
        raise BadInput(
            f"run {run_id} sends over RDMA, which bypasses this limit; use `bpfkit mlnx add`, "
            "or start the job after the limit is set"
        )
