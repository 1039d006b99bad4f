"""Drops what the other hosts send beyond a rate, in a chain of our own. No other rule is touched."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Dict, NamedTuple

from bpfkit.errors import Problem
from bpfkit.host.conditions.kinds import Kind
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.tools import Command, run

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.protocol.conditions import Held, Observation
    from bpfkit.protocol.hosts import Nothing

_TOOLS = ("iptables", "ip6tables")
_BYTE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class ChainShape(NamedTuple):
    """What a chain's rules are, apart from their counts."""

    jumps: int
    peers: list[str]
    spared_ports: list[int]
    names: list[str]


class Chain(NamedTuple):
    layout: ChainShape | None  # None if there is no such chain
    value: int | None = None
    bytes: int = 0
    dropped_bytes: int = 0


Chains = Dict[str, Chain]  # by tool


def parse_chain(text: str, chain: str) -> Chain:
    """Read one chain from the output of `iptables-save -c`."""
    if not re.search(rf"^:{chain} ", text, re.M):
        return Chain(None)
    counted = re.findall(rf"^\[\d+:(\d+)\] -A {chain} (.*)$", text, re.M)
    rules = "\n".join(rule for _, rule in counted)
    limits = re.findall(r"^-s (\S+)/\d+ .*--hashlimit-above (\d+)(?:([kmg]?)(b))?/s", rules, re.M)
    value = None
    if limits:
        _, number, prefix, in_bytes = limits[0]
        value = int(number) * 8 * _BYTE_UNITS[prefix] if in_bytes else int(number)
    layout = ChainShape(
        jumps=len(re.findall(rf"-A INPUT -j {chain}$", text, re.M)),
        peers=sorted(limit[0] for limit in limits),
        spared_ports=sorted({int(port) for port in re.findall(r"--sport (\d+)", rules)}),
        names=sorted(set(re.findall(r"--hashlimit-name (\S+)", rules))),
    )
    return Chain(
        layout,
        value,
        bytes=sum(int(count) for count, rule in counted if re.fullmatch(r"-s \S+ -j RETURN", rule)),
        dropped_bytes=sum(int(count) for count, rule in counted if rule.endswith("-j DROP")),
    )


class Policer(Kind["PeerSetting", Chains, "Nothing"]):
    scope = "link"
    chain: str
    tag: str

    @property
    def family(self) -> str:
        return "ip"

    def covers(self, setting: PeerSetting, address: str) -> bool:
        return address in setting["peers"]

    @abstractmethod
    def match(self, value: int) -> str:
        """Write the part of a rule that picks the packets above the limit."""

    def read(self, resource: str, setting: PeerSetting) -> Chains:
        if os.geteuid() != 0:
            return self._as_the_ledger_has_it(resource)
        state = {}
        for tool in _TOOLS:
            try:
                state[tool] = parse_chain(run([f"{tool}-save", "-c", "-t", "filter"]), self.chain)
            except Problem:
                if self._wanted(tool, setting):  # a family that no peer uses need not work here
                    raise
        return state

    def way_back(self, resource: str, state: Chains) -> Nothing:
        return {}

    def plan(self, resource: str, state: Chains, setting: PeerSetting) -> list[Command]:
        commands = []
        for tool in self._amiss(state, setting):
            wanted = self._wanted(tool, setting)
            if wanted:
                rules = self._rules(wanted, int(setting["value"]))
                hook = f"-I INPUT 1 -j {self.chain}"
                commands.append(restore(tool, [*rules, *self._unhook(state[tool]), hook]))
            else:
                commands.append(self._removal(tool, state[tool]))
        return commands

    def plan_undo(
        self, resource: str, state: Chains, setting: PeerSetting, original: Nothing
    ) -> list[Command]:
        return [self._removal(tool, found) for tool, found in state.items() if found.layout]

    def mismatch(self, state: Chains, setting: PeerSetting) -> str | None:
        amiss = self._amiss(state, setting)
        if not amiss:
            return None
        layout = state[amiss[0]].layout
        return f"its {amiss[0]} rules were {'changed' if layout and layout.jumps else 'removed'}"

    def observe(self, state: Chains, setting: PeerSetting) -> Observation:
        values = (found.value for found in state.values() if found.value)
        return {"read_back": next(values, None), "verified": True}

    def describe(self, value: float, resource: str, gpu: int | None) -> str:
        return f"iptables at {self.unit.format(value)}"

    def last_read_back(self, held: list[Held]) -> float | None:
        """Give the watcher's last reading, since only root may list rules."""
        return next((one["read_back"] for one in held if one["kind"] == self.name and not one["drift"]), None)

    def _as_the_ledger_has_it(self, resource: str) -> Chains:
        """Stand in for a reading in a dry run, since only root may list rules."""
        stack = Ledger().stack(self.name, resource)
        if not stack:
            return {tool: Chain(None) for tool in _TOOLS}
        setting: PeerSetting = stack[-1]["setting"]  # type: ignore[assignment]
        return {tool: Chain(self._wanted(tool, setting)) for tool in _TOOLS}

    def _wanted(self, tool: str, setting: PeerSetting) -> ChainShape | None:
        is_ipv6 = tool == "ip6tables"
        peers = sorted(peer for peer in setting["peers"] if (":" in peer) == is_ipv6)
        # The kernel keeps a name's first rate for as long as a rule uses it, so each rate has its own.
        name = f"{self.tag}{int(setting['value']):x}"
        return ChainShape(1, peers, setting["spared_ports"], [name]) if peers else None

    def _amiss(self, state: Chains, setting: PeerSetting) -> list[str]:
        """List the tools whose rules are not as wanted."""
        return [tool for tool, found in state.items() if found.layout != self._wanted(tool, setting)]

    def _rules(self, layout: ChainShape, value: int) -> list[str]:
        rules = []
        for port in layout.spared_ports:
            rules += [f"-p tcp --sport {port} -j RETURN", f"-p tcp --dport {port} -j RETURN"]
        for peer in layout.peers:
            above = f"{self.match(value)} --hashlimit-name {layout.names[0]}"
            rules += [f"-s {peer} {above} -j DROP", f"-s {peer} -j RETURN"]
        return [f":{self.chain} - [0:0]", *(f"-A {self.chain} {rule}" for rule in rules)]

    def _unhook(self, found: Chain) -> list[str]:
        jumps = found.layout.jumps if found.layout else 0
        return [f"-D INPUT -j {self.chain}"] * jumps

    def _removal(self, tool: str, found: Chain) -> Command:
        return restore(tool, [*self._unhook(found), f"-F {self.chain}", f"-X {self.chain}"])


def restore(tool: str, lines: list[str], table: str = "filter") -> Command:
    # Without --noflush this would empty the whole table, Docker's chains included.
    return Command([f"{tool}-restore", "-w", "--noflush"], "\n".join([f"*{table}", *lines, "COMMIT", ""]))
