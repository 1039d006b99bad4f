"""Drops what the other hosts send beyond a rate, in a chain of our own. No other rule is touched."""

from __future__ import annotations

import re
from contextlib import suppress

from ..base import BadInput, Command, Json, Problem, rate_text, run
from .control import Control, checked_rate, path_to_peers, refuse_under_rdma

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
    chain: str

    def _match(self, value: int) -> str:
        raise NotImplementedError

    def _name(self, value: int) -> str:
        # The kernel keeps a name's first rate for as long as a rule uses it, so each rate has its own.
        return f"bpf{self.chain[7].lower()}{value:x}"

    def read(self, resource: str, setting: Json) -> Json:
        state = {}
        for tool, peers in _peers_by_tool(setting).items():
            with suppress(*([] if peers else [Problem])):  # a family that no peer uses need not work here
                state[tool] = parse_rules(run([f"{tool}-save", "-c", "-t", "filter"]), self.chain)
        return state

    def _is_set(self, found: Json, peers: list[str], setting: Json) -> bool:
        wanted = (1, peers, setting["spared_ports"], [self._name(setting["value"])] if peers else [])
        return (found["jumps"], found["peers"], found["spared_ports"], found["names"]) == wanted

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        commands = []
        for tool, found in state.items():
            peers = _peers_by_tool(setting)[tool]
            if self._is_set(found, peers, setting):
                continue
            limit = f"{self._match(setting['value'])} --hashlimit-name {self._name(setting['value'])}"
            rules = [
                *(
                    f"-p tcp --{end} {port} -j RETURN"
                    for port in setting["spared_ports"]
                    for end in ("sport", "dport")
                ),
                *(f"-s {peer} {action}" for peer in peers for action in (f"{limit} -j DROP", "-j RETURN")),
            ]
            jump = [f"-D INPUT -j {self.chain}"] * found["jumps"] + [f"-I INPUT 1 -j {self.chain}"]
            commands.append(
                _restore(tool, [f":{self.chain} - [0:0]", *(f"-A {self.chain} {r}" for r in rules), *jump])
            )
        return commands

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        removal = [f"-F {self.chain}", f"-X {self.chain}"]
        return [
            _restore(tool, [f"-D INPUT -j {self.chain}"] * found["jumps"] + removal)
            for tool, found in state.items()
            if found["chain"]
        ]

    def mismatch(self, state: Json, setting: Json) -> str | None:
        for tool, found in state.items():
            if not self._is_set(found, _peers_by_tool(setting)[tool], setting):
                return (
                    f"its {tool} rules were {'changed' if found['chain'] and found['jumps'] else 'removed'}"
                )
        return None

    def observe(self, state: Json, setting: Json) -> Json:
        values = (found["value"] for found in state.values() if found["value"])
        return {"read_back": next(values, None), "verified": True}


class Bytes(_Policer):
    chain = "BPFKIT-BYTES"

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        path = path_to_peers(request)
        rate = checked_rate(ask, path["interface"])
        if rate > HIGHEST_BPS:
            raise BadInput(f"iptables polices at most {rate_text(HIGHEST_BPS)}; use `bpfkit tc add`")
        refuse_under_rdma(request)
        return {"INPUT": {**path, "value": rate}}

    def _match(self, value: int) -> str:
        return f"-m hashlimit --hashlimit-above {value // 8}b/s"

    def observe(self, state: Json, setting: Json) -> Json:
        return {**super().observe(state, setting), "bytes": sum(found["bytes"] for found in state.values())}


class Connections(_Policer):
    chain = "BPFKIT-CONNECTIONS"

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        if not 1 <= int(ask["value"]) <= MOST_CONNECTIONS:
            raise BadInput(f"iptables can allow 1 to {MOST_CONNECTIONS:,} new connections a second")
        return {"INPUT": {**path_to_peers(request), "value": int(ask["value"])}}

    def _match(self, value: int) -> str:
        return f"-p tcp --syn -m hashlimit --hashlimit-above {value}/sec --hashlimit-burst {value}"
