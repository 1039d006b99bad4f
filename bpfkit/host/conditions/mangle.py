"""A chain of our own in iptables' mangle table, which hands packets to an NFQUEUE.

It comes last in its hook. A packet that is let go skips the rest of its table, and so in the filter table it
would skip the host's firewall.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.conditions.iptables import restore
from bpfkit.host.tools import Command, run, which


class ChainFound(NamedTuple):
    bytes_by_rule: dict[str, int]
    fault: str | None
    removal: list[Command]


class MangleChain(NamedTuple):
    """Rules are written as iptables-save prints them, without their `-A`."""

    name: str
    hooked_into: str

    @property
    def _hook(self) -> str:
        return f"{self.hooked_into} -j {self.name}"

    def sparing(self, ports: Iterable[int]) -> list[str]:
        return [
            f"{self.name} -p tcp -m tcp --{end} {port} -j RETURN"
            for port in ports
            for end in ("sport", "dport")
        ]

    def queueing(self, match: str, number: int) -> str:
        return " ".join([self.name, *match.split(), f"-j NFQUEUE --queue-num {number} --queue-bypass"])

    def creation(self, tool: str, rules: Sequence[str]) -> Command:
        added = (f"-A {rule}" for rule in [*rules, self._hook])
        return restore(tool, [f":{self.name} - [0:0]", *added], "mangle")

    def removal(self, tool: str, hooks: int = 1) -> Command:
        return restore(tool, [*[f"-D {self._hook}"] * hooks, f"-F {self.name}", f"-X {self.name}"], "mangle")

    def read(self, tool: str, wanted: Iterable[str]) -> ChainFound:
        try:
            text = run([f"{tool}-save", "-c", "-t", "mangle"])
        except Problem:
            if _was_ever_usable(tool):
                raise
            text = ""
        counted = re.findall(r"^\[\d+:(\d+)\] -A (.*)$", text, re.M)
        ours = {rule: int(size) for size, rule in counted if self.name in rule.split()}
        fault = None
        if ours.keys() != {self._hook, *wanted}:
            fault = f"its {tool} rules were {'changed' if self._hook in ours else 'removed'}"
        is_there = f":{self.name} " in text
        return ChainFound(
            ours, fault, [self.removal(tool, text.count(f"-A {self._hook}\n"))] if is_there else []
        )


def tool_for(address: str) -> str:
    return "ip6tables" if ":" in address else "iptables"


def one_host(address: str) -> str:
    return f"{address}/{128 if ':' in address else 32}"


def _was_ever_usable(tool: str) -> bool:
    """Tell a passing fault from a tool or a table that is missing, and so can hold no rule of ours."""
    version = "ip6" if tool == "ip6tables" else "ip"
    is_legacy_table = "mangle" in read_if_there(f"/proc/net/{version}_tables_names")
    return bool(which(f"{tool}-save")) and (is_legacy_table or "nf_tables" in run([tool, "--version"]))
