"""Drops what the other hosts send beyond a rate, in a chain of our own. No other rule is touched."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from bpfkit.common.format import format_rate
from bpfkit.host.base import BadInput, Command, Json, Problem, run
from bpfkit.host.conditions.control import Control, checked_rate, path_to_peers, refuse_under_rdma
from bpfkit.host.conditions.ledger import Ledger

MOST_CONNECTIONS = 1_000_000
# hashlimit's cost per byte is a whole number, which leaves under 10% of rounding up to here.
HIGHEST_BPS = 32 * 10**9
_BYTE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_rules(text: str, chain: str) -> Json:
    """From `iptables-save -c`."""
    rules = re.findall(rf"^\[\d+:(\d+)\] -A {chain} (.*)$", text, re.M)
    limits = [
        re.match(r"-s (\S+)/\d+ .*--hashlimit-above (\d+)(?:([kmg]?)(b))?/s", rule) for _, rule in rules
    ]
    found = [limit for limit in limits if limit]
    return {
        "chain": bool(re.search(rf"^:{chain} ", text, re.M)),
        "jumps": len(re.findall(rf"-A INPUT -j {chain}$", text, re.M)),
        "peers": sorted(limit[1] for limit in found),
        "spared_ports": sorted(
            {int(port) for _, rule in rules for port in re.findall(r"--sport (\d+)", rule)}
        ),
        "value": int(found[0][2]) * (8 * _BYTE_UNITS[found[0][3]] if found[0][4] else 1) if found else None,
        "names": sorted(set(re.findall(r"--hashlimit-name (\S+)", " ".join(rule for _, rule in rules)))),
        "bytes": sum(int(count) for count, rule in rules if re.fullmatch(r"-s \S+ -j RETURN", rule)),
        "dropped_bytes": sum(int(count) for count, rule in rules if rule.endswith("-j DROP")),
    }


def _peers_by_tool(setting: Json) -> dict[str, list[str]]:
    return {
        tool: sorted(peer for peer in setting["peers"] if (":" in peer) == is_ipv6)
        for tool, is_ipv6 in (("iptables", False), ("ip6tables", True))
    }


def _restore(tool: str, lines: list[str]) -> Command:
    # Without --noflush this would empty the whole table, Docker's chains included.
    return Command([f"{tool}-restore", "-w", "--noflush"], "\n".join(["*filter", *lines, "COMMIT", ""]))


class _Policer(Control):
    kind: str
    chain: str
    tag: str

    def _match(self, value: int) -> str:
        raise NotImplementedError

    def _name(self, value: int) -> str:
        # The kernel keeps a name's first rate for as long as a rule uses it, so each rate has its own.
        return f"{self.tag}{value:x}"

    def read(self, resource: str, setting: Json) -> Json:
        if os.geteuid() != 0:
            return self._as_the_ledger_has_it(resource)
        state = {}
        for tool, peers in _peers_by_tool(setting).items():
            with suppress(*([] if peers else [Problem])):  # a family that no peer uses need not work here
                state[tool] = parse_rules(run([f"{tool}-save", "-c", "-t", "filter"]), self.chain)
        return state

    def _as_the_ledger_has_it(self, resource: str) -> Json:
        """For a dry run, since only root may list rules."""
        stack = Ledger().stack(self.kind, resource)
        setting = stack[-1]["setting"] if stack else {"peers": []}
        return {
            tool: {**parse_rules("", self.chain), **self._wanted(peers, setting)}
            for tool, peers in _peers_by_tool(setting).items()
        }

    def _wanted(self, peers: list[str], setting: Json) -> Json:
        if not peers:
            return {"chain": False}
        ports, names = setting["spared_ports"], [self._name(setting["value"])]
        return {"chain": True, "jumps": 1, "peers": peers, "spared_ports": ports, "names": names}

    def _amiss(self, state: Json, setting: Json) -> dict[str, list[str]]:
        """The tools whose rules are not as wanted, each with its peers."""
        return {
            tool: peers
            for tool, peers in _peers_by_tool(setting).items()
            if tool in state and state[tool] != {**state[tool], **self._wanted(peers, setting)}
        }

    def _rules(self, peers: list[str], setting: Json) -> list[str]:
        spared = (f"--{end} {port}" for port in setting["spared_ports"] for end in ("sport", "dport"))
        limit = f"{self._match(setting['value'])} --hashlimit-name {self._name(setting['value'])}"
        rules = [
            *(f"-p tcp {port} -j RETURN" for port in spared),
            *(f"-s {peer} {action}" for peer in peers for action in (f"{limit} -j DROP", "-j RETURN")),
        ]
        return [f":{self.chain} - [0:0]", *(f"-A {self.chain} {rule}" for rule in rules)]

    def _rewrite(self, tool: str, found: Json, peers: list[str], setting: Json) -> Command:
        """With no peers, the chain goes."""
        unhook = [f"-D INPUT -j {self.chain}"] * found["jumps"]
        if not peers:
            return _restore(tool, [*unhook, f"-F {self.chain}", f"-X {self.chain}"])
        return _restore(tool, [*self._rules(peers, setting), *unhook, f"-I INPUT 1 -j {self.chain}"])

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        amiss = self._amiss(state, setting)
        return [self._rewrite(tool, state[tool], peers, setting) for tool, peers in amiss.items()]

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        return self.plan(resource, state, {"peers": []})

    def mismatch(self, state: Json, setting: Json) -> str | None:
        for tool in self._amiss(state, setting):
            return f"its {tool} rules were {'changed' if state[tool]['jumps'] else 'removed'}"
        return None

    def observe(self, state: Json, setting: Json) -> Json:
        values = (found["value"] for found in state.values() if found["value"])
        return {"read_back": next(values, None), "verified": True}


class Bytes(_Policer):
    kind, chain, tag = "ip", "BPFKIT-BYTES", "bpfb"

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        path = path_to_peers(request)
        rate = checked_rate(ask, path["interface"])
        if rate > HIGHEST_BPS:
            raise BadInput(f"iptables polices at most {format_rate(HIGHEST_BPS)}; use `bpfkit tc add`")
        refuse_under_rdma(request)
        return {"INPUT": {**path, "value": rate}}

    def _match(self, value: int) -> str:
        return f"-m hashlimit --hashlimit-above {value // 8}b/s"

    def observe(self, state: Json, setting: Json) -> Json:
        counts = {key: sum(found[key] for found in state.values()) for key in ("bytes", "dropped_bytes")}
        return {**super().observe(state, setting), **counts}


class Connections(_Policer):
    kind, chain, tag = "ip_connections", "BPFKIT-CONNECTIONS", "bpfc"

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        if not 1 <= int(ask["value"]) <= MOST_CONNECTIONS:
            raise BadInput(f"iptables can allow 1 to {MOST_CONNECTIONS:,} new connections a second")
        return {"INPUT": {**path_to_peers(request), "value": int(ask["value"])}}

    def _match(self, value: int) -> str:
        return f"-p tcp --syn -m hashlimit --hashlimit-above {value}/sec --hashlimit-burst {value}"
