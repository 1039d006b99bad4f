"""What the kinds for latency, jitter and loss share. Each owns one field of every lane."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from bpfkit.errors import BadInput
from bpfkit.host import network
from bpfkit.host.conditions.delays import layout as layouts
from bpfkit.host.conditions.delays import netem, proof
from bpfkit.host.conditions.delays.layout import Counts, Found, Lane, Layout, Method
from bpfkit.host.conditions.delays.nfqueue import Nfqueue
from bpfkit.host.conditions.delays.quantities import JITTER, refuse_conflicts
from bpfkit.host.conditions.kinds import Proof, kind_named
from bpfkit.host.conditions.links import SocketCondition, towards_peers, traffic_through
from bpfkit.host.conditions.own_work import own_work, remove_files
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import (
        Ask,
        DelayMethod,
        Details,
        Entry,
        Held,
        Observation,
        Scope,
        SetRequest,
    )
    from bpfkit.protocol.hosts import HostSettings, Nothing
    from bpfkit.protocol.results import ProvenCondition
    from bpfkit.protocol.samples import Reading

_METHODS: Mapping[DelayMethod, Method] = {"netem": netem.Netem(), "nfqueue": Nfqueue()}
_METHOD_TITLES = {"netem": "Linux netem", "nfqueue": "a user-space delay line on Linux NFQUEUE"}
_LATE_BY_AT_MOST_S = 0.1
_PRINTED_WITHIN = 0.01  # tc prints three digits


class Delays(NamedTuple):
    layout: Layout | None
    found: Found = Found({}, {})


def whole_change(scope: Scope) -> SetRequest:
    """Give the request that a kind's `settings` is called for."""
    return cast("SetRequest", scope)


def values_by_peer(setting: PeerSetting) -> dict[str, float]:
    return setting.get("by_peer") or dict.fromkeys(setting["peers"], setting["value"])


class Delay(SocketCondition["PeerSetting", Delays, "Nothing"]):
    quantity: Quantity
    scope = "link"
    direction = "incoming"
    can_change = True
    least_printed: float  # the step in which an old tc prints its value

    @property
    def family(self) -> str:
        return "tc"

    def refuse_beside(self, asks: Sequence[Ask]) -> None:
        refuse_conflicts(asks)

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PeerSetting]:
        self.refuse_beside(whole_change(scope)["conditions"])
        self.unit.parse(f"{ask['value']:f}{self.unit.symbol}")  # a playbook's own task may give any number
        setting = towards_peers(ask, host, scope)
        self.refuse_under_rdma(host, scope)
        interface, layout = setting["interface"], layouts.load()
        if layout and layout.interface != interface:
            raise BadInput(
                f"a latency or a loss is set on {layout.interface}, and a host takes them on one interface",
                "see `bpfkit tc info`, and wait for it or remove it with `bpfkit tc reset`",
            )
        change = whole_change(scope)
        kinds = [
            *(one["kind"] for one in change["conditions"]),
            *(one["kind"] for one in change.get("later", [])),
        ]
        if JITTER.key in kinds:
            setting["delayed_by"] = "nfqueue"
        elif layout:
            setting["delayed_by"] = layout.method
        else:
            setting["delayed_by"] = "netem" if netem.is_usable(interface) else "nfqueue"
        return {interface: setting}

    def read(self, resource: str, setting: PeerSetting) -> Delays:
        layout = layouts.load()
        return Delays(layout, _METHODS[layout.method].read(layout)) if layout else Delays(None)

    def expect(self, state: Delays, earlier: Sequence[Entry]) -> Delays:
        for entry in earlier:
            kind = kind_named(entry["kind"])
            if isinstance(kind, Delay):
                layout = kind.laid_out(state, entry["setting"])  # type: ignore[arg-type]
                state = Delays(layout, Found(layout.lanes, {}))
        return state

    def laid_out(self, state: Delays, setting: PeerSetting) -> Layout:
        """Add this setting to what the other kinds have."""
        layout = state.layout or Layout(setting["delayed_by"], setting["interface"], [], {})
        spared = sorted({*layout.spared_ports, *setting["spared_ports"]})
        layout = layout._replace(spared_ports=spared).with_values(
            self.quantity.field, values_by_peer(setting)
        )
        return layout.made_by(setting["delayed_by"])

    def way_back(self, resource: str, state: Delays) -> Nothing:
        return {}

    def plan(self, resource: str, state: Delays, setting: PeerSetting) -> list[Command]:
        wanted = self.laid_out(state, setting)
        return [] if wanted == state.layout and not self.mismatch(state, setting) else _way_to(wanted, state)

    def plan_undo(
        self, resource: str, state: Delays, setting: PeerSetting, original: Nothing
    ) -> list[Command]:
        if not state.layout:
            return []
        rest = state.layout.with_values(self.quantity.field, {})
        if rest.is_idle:
            forget = own_work(f"remove {layouts.FILE}", lambda: remove_files(layouts.FILE))
            return [*state.found.removal, forget]
        is_gone = rest == state.layout and not any(map(self._own, state.found.lanes.values()))
        return [] if is_gone else _way_to(rest, state)

    def easing(self, setting: PeerSetting) -> tuple[PeerSetting, float]:
        eased, layout = setting.copy(), layouts.load()
        eased.pop("by_peer", None)
        held_s = (lane.one_way_s + lane.spread_s for lane in (layout.lanes.values() if layout else ()))
        return {**eased, "value": 0}, max(held_s, default=0) + _LATE_BY_AT_MOST_S

    def mismatch(self, state: Delays, setting: PeerSetting) -> str | None:
        if not state.layout or state.found.fault:
            return state.found.fault or "it was removed"
        for peer, wanted in values_by_peer(setting).items():
            found = self._own(state.found.lanes.get(peer, Lane()))
            if not math.isclose(found, wanted, rel_tol=_PRINTED_WITHIN, abs_tol=self.least_printed):
                return f"it reads {self.unit.format(found)} for {peer}"
        return None

    def observe(self, state: Delays, setting: PeerSetting) -> Observation:
        found = state.found
        values = [self._own(found.lanes[peer]) for peer in setting["peers"] if peer in found.lanes]
        total = Counts(*map(sum, zip(*(found.counts.get(peer, Counts()) for peer in setting["peers"]))))
        return {
            "read_back": max(values, default=None),
            "verified": True,
            "bytes": total.bytes,
            "delayed": {
                "packets": total.packets,
                "lost": total.lost,
                "overflowed": total.overflowed,
                "late_s": total.late_s,
                "is_uniform": "by_peer" not in setting,
                "tcp_buffer_bytes": network.tcp_buffer_bytes(),
                "link_bps": network.link_speed_bps(setting["interface"]),
            },
        }

    def _own(self, lane: Lane) -> float:
        return float(getattr(lane, self.quantity.field))

    def remarks(self, held: Held, in_force: Sequence[Held]) -> list[str]:
        return list(proof.too_fast_for_the_line(held, proof.limit_among(in_force), None))

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        own = (one["read_back"] for one in held if one["kind"] == self.name and not one["drift"])
        return {self.quantity.field: next(own, None)}  # type: ignore[misc]

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        counted, peak_bps = traffic_through(readings)
        bypass = self.wrong_path(counted, evidence) or self.bypass(*self.split_traffic(counted, evidence))
        if not bypass and not counted and evidence.steps >= 2 and not readings[0].get("own_site"):
            bypass = f"no packet met it in {evidence.steps} steps"
        if bypass:
            return Proof(None, [f"the job's traffic bypassed {self.title(None)}: {bypass}"], counted)
        beside = evidence.samples[0]["conditions"]
        growth = proof.growth(readings)
        objections = [
            *proof.too_fast_for_the_line(readings[0], proof.limit_among(beside), peak_bps),
            *proof.fell_behind(readings[0], growth, beside),
        ]
        return self.measure(Proof(None, objections, counted), readings[0], growth, evidence)

    def objections_to(self, part: list[Reading], evidence: Evidence) -> Sequence[str]:
        beside, growth = evidence.beside(part[0]), proof.growth(part)
        return [
            *proof.too_fast_for_the_line(part[0], proof.limit_among(beside), traffic_through(part)[1]),
            *proof.fell_behind(part[0], growth, beside),
            *self.measure(Proof(None), part[0], growth, evidence).objections,
        ]

    def measure(self, so_far: Proof, first: Reading, growth: Counts, evidence: Evidence) -> Proof:
        """Add what only this kind can tell."""
        return so_far

    def covers(self, setting: PeerSetting, address: str) -> bool:
        return address in setting["peers"]

    def title(self, gpu: int | None) -> str:
        return f"the {self.quantity.title}"

    def describe(self, value: float, resource: str, gpu: int | None) -> str:
        return f"{self.unit.format(value)} of {self.quantity.title} on {resource}"

    def describe_measured(self, asked: float, measured: float) -> str:
        return f"measured {self.unit.format(measured)}"

    def made_with(self, proven: Sequence[ProvenCondition]) -> str:
        return " or ".join(sorted({_METHOD_TITLES[one["delayed_by"]] for one in proven}))


def _way_to(wanted: Layout, state: Delays) -> list[Command]:
    """Plan a change of the lanes. The layout is noted first, so that an undo finds whatever was begun."""
    shown = "; ".join(
        f"{peer}: {lane.latency_ms:g} ms, jitter {lane.jitter_ms:g} ms, loss {lane.loss_pct:g}%"
        for peer, lane in wanted.lanes.items()
    )
    note = own_work(f"note in {layouts.FILE}: {shown}", lambda: layouts.save(wanted))
    method = _METHODS[wanted.method]
    if state.found.fault or (state.layout and state.layout.method != wanted.method):
        return [*state.found.removal, note, *method.plan(None, wanted)]
    return [note, *method.plan(state.layout, wanted)]
