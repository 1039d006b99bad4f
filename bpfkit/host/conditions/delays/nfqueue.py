"""Lanes without netem: iptables hands each peer's packets to a queue of the delay line."""

from __future__ import annotations

import os

from bpfkit.host.conditions.delays import delay_line
from bpfkit.host.conditions.delays.delay_line import FIRST_QUEUE, SERVICE, DelayLine
from bpfkit.host.conditions.delays.layout import Counts, Found, Layout, Method
from bpfkit.host.conditions.iptables import restore
from bpfkit.host.conditions.mangle import MangleChain, one_host, tool_for
from bpfkit.host.conditions.own_work import own_work
from bpfkit.host.conditions.packet_holder import overflows
from bpfkit.host.tools import Command

# The most that the delay line is trusted with. `make bench ARGS=limits` measures it.
HIGHEST_BPS = 10**9

_CHAIN = MangleChain("BPFKIT-DELAY", "INPUT")
_START = own_work("start the delay line, which stands in for netem", lambda: SERVICE.start(DelayLine))
_UPDATE = own_work("tell the delay line", delay_line.ask)
_STOP = own_work("end the delay line", SERVICE.stop)


class Nfqueue(Method):
    def read(self, layout: Layout) -> Found:
        if os.geteuid() != 0:  # a dry run; only root may list rules
            return Found(layout.lanes, {}, None, [*map(_CHAIN.removal, _tools(layout)), _STOP])
        removal, fault = [], None
        bytes_by_rule: dict[str, int] = {}
        for tool in _tools(layout):
            chain = _CHAIN.read(tool, _rules(layout, tool))
            removal += chain.removal
            fault = chain.fault or fault
            bytes_by_rule.update(chain.bytes_by_rule)
        if os.path.exists(SERVICE.process_file):
            removal.append(_STOP)
        report, overflowed, rules = delay_line.ask(), overflows(), _queued(layout)
        counts = {}
        for number, peer in enumerate(layout.lanes, FIRST_QUEUE):
            counts[peer] = (report[peer][1] if peer in report else Counts())._replace(
                bytes=bytes_by_rule.get(rules[peer], 0), overflowed=overflowed.get(number, 0)
            )
            if report and number not in overflowed:
                fault = f"the kernel has not given the delay line NFQUEUE {number}"
        if not report:
            fault = SERVICE.why_silent()
        return Found({peer: lane for peer, (lane, _) in report.items()}, counts, fault, removal)

    def plan(self, before: Layout | None, after: Layout) -> list[Command]:
        commands: list[Command] = [_UPDATE if before else _START]
        for tool in _tools(after):
            if not before or tool not in _tools(before):
                commands.append(_CHAIN.creation(tool, _rules(after, tool)))
                continue
            old, spared = _rules(before, tool), _CHAIN.sparing(after.spared_ports)
            new = [rule for rule in _rules(after, tool) if rule not in old]
            if new:
                lines = [f"{'-I' if rule in spared else '-A'} {rule}" for rule in new]
                commands.append(restore(tool, lines, "mangle"))
        return commands


def _tools(layout: Layout) -> list[str]:
    return sorted(set(map(tool_for, layout.lanes)))


def _rules(layout: Layout, tool: str) -> list[str]:
    queued = (rule for peer, rule in _queued(layout).items() if tool_for(peer) == tool)
    return [*_CHAIN.sparing(layout.spared_ports), *queued]


def _queued(layout: Layout) -> dict[str, str]:
    return {
        peer: _CHAIN.queueing(f"-s {one_host(peer)}", number)
        for number, peer in enumerate(layout.lanes, FIRST_QUEUE)
    }
