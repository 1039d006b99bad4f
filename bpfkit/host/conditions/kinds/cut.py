"""Nothing passes between this host and the job's others, on any network that they share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Dict, Tuple

from bpfkit.common.units import Whole
from bpfkit.host import slurm_step, topology
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.links import SocketCondition, addresses_of, refuse_if_others_use_it, towards_peers
from bpfkit.host.conditions.mangle import ChainFound, MangleChain, one_host, tool_for
from bpfkit.host.tools import Command, require, which

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Observation, Scope
    from bpfkit.protocol.hosts import HostSettings, Nothing
    from bpfkit.protocol.samples import Reading

# Before the delay line's chain, whose packets skip the rest of their hook.
_IN, _OUT = MangleChain("BPFKIT-CUT-IN", "PREROUTING"), MangleChain("BPFKIT-CUT-OUT", "OUTPUT")
# DROP would tell a sender at once, with EPERM. A queue that nobody serves loses a packet as a cut cable does.
_VANISH = "-j NFQUEUE --queue-num 47359"
_NEIGHBOUR_DISCOVERY = (135, 136)  # without which the spared ports would be cut too

Chains = Dict[Tuple[str, MangleChain], ChainFound]  # with each one's tool


class Cut(SocketCondition["PeerSetting", Chains, "Nothing"]):
    order = 17
    unit = Whole()
    can_change = True

    @property
    def family(self) -> str:
        return "ip"

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PeerSetting]:
        setting = towards_peers(ask, host, {**scope, "force": True}, sparing_chosen_ports=False)
        for address in setting["peers"]:
            require(f"{tool_for(address)}-restore")
        own = topology.own_probe(host, scope["peers"])
        names = {address: peer["name"] for peer in scope["peers"] for address in addresses_of(peer, own)}
        others = (address for address in names if which(f"{tool_for(address)}-restore"))
        setting["peers"] = sorted({*setting["peers"], *others})
        if not scope.get("force"):
            refuse_if_others_use_it(setting, names, harm="cut")
        if host.get("slurm"):
            setting["spares_slurm"] = True
        return {"mangle": setting}

    def when_due(self, setting: PeerSetting) -> PeerSetting:
        """In a batch job, the controller is on one of the hosts, and reaches the others through Slurm."""
        if not setting.get("spares_slurm"):
            return setting
        return {**setting, "spared_ports": sorted({*setting["spared_ports"], *slurm_step.ports_of_slurm()})}

    def read(self, resource: str, setting: PeerSetting) -> Chains:
        wanted = _rules(setting)
        if os.geteuid() != 0:  # a dry run; only root may list rules
            return dict.fromkeys(wanted, ChainFound({}, "it is not set", []))
        return {(tool, chain): chain.read(tool, rules) for (tool, chain), rules in wanted.items()}

    def way_back(self, resource: str, state: Chains) -> Nothing:
        return {}

    def plan(self, resource: str, state: Chains, setting: PeerSetting) -> list[Command]:
        return [
            command
            for (tool, chain), rules in _rules(setting).items()
            if state[tool, chain].fault
            for command in (*state[tool, chain].removal, chain.creation(tool, rules))
        ]

    def plan_undo(
        self, resource: str, state: Chains, setting: PeerSetting, original: Nothing
    ) -> list[Command]:
        return [command for found in state.values() for command in found.removal]

    def mismatch(self, state: Chains, setting: PeerSetting) -> str | None:
        return next((found.fault for found in state.values() if found.fault), None)

    def observe(self, state: Chains, setting: PeerSetting) -> Observation:
        counts = (rule for found in state.values() for rule in found.bytes_by_rule.items())
        dropped = sum(size for rule, size in counts if rule.endswith(("-j DROP", _VANISH)))
        return {"read_back": 1, "verified": True, "bytes": dropped}

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        return Proof(None)

    def prove_changing(self, parts: list[list[Reading]], evidence: Evidence) -> Proof:
        way_round = self.wrong_path(evidence.growth("data_interface")["sent_bytes"], evidence)
        return Proof(None, [f"the job's traffic bypassed the cut: {way_round}"] if way_round else [])

    def title(self, gpu: int | None) -> str:
        return "the cut"

    def describe(self, value: float, resource: str, gpu: int | None) -> str:
        return "cut off from its job's other hosts"


def _rules(setting: PeerSetting) -> dict[tuple[str, MangleChain], list[str]]:
    found: dict[tuple[str, MangleChain], list[str]] = {}
    for peer in setting["peers"]:
        # What this host only routes for a peer is a third party's traffic.
        incoming = f"-s {one_host(peer)} -m addrtype --dst-type LOCAL -j DROP"
        for chain, rule in ((_IN, incoming), (_OUT, f"-d {one_host(peer)} {_VANISH}")):
            spared = chain.sparing(setting["spared_ports"])
            if ":" in peer:
                icmp = f"{chain.name} -p ipv6-icmp -m icmp6 --icmpv6-type"
                spared += [f"{icmp} {number} -j RETURN" for number in _NEIGHBOUR_DISCOVERY]
            found.setdefault((tool_for(peer), chain), spared).append(f"{chain.name} {rule}")
    return found
