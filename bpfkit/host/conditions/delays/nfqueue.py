"""Lanes for a kernel without netem: iptables hands each peer's packets to a queue of the delay line.

The rules come last in the mangle table. A packet that is let go skips the rest of its table, and so in the
filter table it would skip the host's firewall.
"""

from __future__ import annotations

import os
import re

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.conditions.delays import delay_line
from bpfkit.host.conditions.delays.layout import Counts, Found, Layout, Method, own_work
from bpfkit.host.conditions.iptables import restore
from bpfkit.host.tools import Command, run, which

# The most that the delay line is trusted with. `make bench ARGS=limits` measures it.
HIGHEST_BPS = 10**9

_CHAIN = "BPFKIT-DELAY"
_HOOK = f"INPUT -j {_CHAIN}"


class Nfqueue(Method):
    def read(self, layout: Layout) -> Found:
        if os.geteuid() != 0:  # a dry run; only root may list rules
            removal = [_removal(tool, 1) for tool in _tools(layout)]
            return Found(layout.lanes, {}, None, [*removal, _STOP])
        removal, fault = [], None
        bytes_by_rule: dict[str, int] = {}
        for tool in _tools(layout):
            try:
                text = run([f"{tool}-save", "-c", "-t", "mangle"])
            except Problem:
                if _was_ever_usable(tool):
                    raise
                text = ""
            counted = {rule: int(size) for size, rule in re.findall(r"^\[\d+:(\d+)\] -A (.*)$", text, re.M)}
            if f":{_CHAIN} " in text:
                removal.append(_removal(tool, text.count(f"-A {_HOOK}\n")))
            ours = {rule for rule in counted if _CHAIN in rule}
            if ours != {_HOOK, *_spared(layout), *_queued(layout, tool).values()}:
                fault = f"its {tool} rules were {'changed' if _HOOK in ours else 'removed'}"
            bytes_by_rule.update(counted)
        if os.path.exists(delay_line.PROCESS_FILE):
            removal.append(_STOP)
        report, overflows = delay_line.ask() or {}, _overflows()
        rules = {peer: rule for tool in _tools(layout) for peer, rule in _queued(layout, tool).items()}
        counts = {}
        for number, peer in enumerate(layout.lanes, delay_line.FIRST_QUEUE):
            counts[peer] = (report[peer][1] if peer in report else Counts())._replace(
                bytes=bytes_by_rule.get(rules[peer], 0), overflowed=overflows.get(number, 0)
            )
            if report and number not in overflows:
                fault = f"the kernel has not given the delay line NFQUEUE {number}"
        if not report:
            fault = f"the delay line {'does not answer' if delay_line.is_running() else 'has ended'}"
        return Found({peer: lane for peer, (lane, _) in report.items()}, counts, fault, removal)

    def plan(self, before: Layout | None, after: Layout) -> list[Command]:
        commands: list[Command] = [_UPDATE if before else _START]
        for tool in _tools(after):
            is_there = before and tool in _tools(before)
            old = [*_spared(before), *_queued(before, tool).values()] if before and is_there else []
            lines = [f"-I {rule}" for rule in _spared(after) if rule not in old]
            lines += [f"-A {rule}" for rule in _queued(after, tool).values() if rule not in old]
            if not is_there:
                lines = [f":{_CHAIN} - [0:0]", *lines, f"-A {_HOOK}"]
            if lines:
                commands.append(restore(tool, lines, "mangle"))
        return commands


_START = own_work("start the delay line, which stands in for netem", delay_line.start)
_UPDATE = own_work("tell the delay line", delay_line.ask)
_STOP = own_work("end the delay line", delay_line.stop)


def _tool_for(address: str) -> str:
    return "ip6tables" if ":" in address else "iptables"


def _tools(layout: Layout) -> list[str]:
    return sorted(set(map(_tool_for, layout.lanes)))


def _was_ever_usable(tool: str) -> bool:
    """Tell a passing fault from a tool or a table that is missing, and so can hold no rule of ours."""
    version = "ip6" if tool == "ip6tables" else "ip"
    is_legacy_table = "mangle" in read_if_there(f"/proc/net/{version}_tables_names")
    return bool(which(f"{tool}-save")) and (is_legacy_table or "nf_tables" in run([tool, "--version"]))


def _spared(layout: Layout) -> list[str]:
    return [
        f"{_CHAIN} -p tcp -m tcp --{end} {port} -j RETURN"
        for port in layout.spared_ports
        for end in ("sport", "dport")
    ]


def _queued(layout: Layout, tool: str) -> dict[str, str]:
    """Write each peer's rule, as iptables-save prints it."""
    bits = 128 if tool == "ip6tables" else 32
    return {
        peer: f"{_CHAIN} -s {peer}/{bits} -j NFQUEUE --queue-num {number} --queue-bypass"
        for number, peer in enumerate(layout.lanes, delay_line.FIRST_QUEUE)
        if _tool_for(peer) == tool
    }


def _overflows() -> dict[int, int]:
    """Count, for each queue that is in use, the packets that did not fit it or the line's socket."""
    rows = map(str.split, read_if_there("/proc/net/netfilter/nfnetlink_queue").splitlines())
    return {int(row[0]): int(row[5]) + int(row[6]) for row in rows}


def _removal(tool: str, hooks: int) -> Command:
    return restore(tool, [*[f"-D {_HOOK}"] * hooks, f"-F {_CHAIN}", f"-X {_CHAIN}"], "mangle")
