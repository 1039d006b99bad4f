"""From a run's timeline to the conditions that it will set later, and those that it cannot have. Pure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.parse import LOWEST_BPS
from bpfkit.errors import BadInput, InputError
from bpfkit.host.conditions.delays.quantities import JITTER, LATENCY, refuse_jitter_above
from bpfkit.host.conditions.kinds import KINDS, kind_for, kind_named, quantities
from bpfkit.host.conditions.sites import Sites, ask_of
from bpfkit.host.timeline.cues import cues_of, sort_of_event

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Ask, LaterAsk
    from bpfkit.protocol.timeline import Cue, Event, TimelineSettings


def is_of_the_network(event: Event) -> bool:
    return "condition" in sort_of_event(event).action(event)


def condition_cues(timeline: TimelineSettings) -> dict[int, Cue]:
    """List the cues that root carries out, by their index. That does not depend on the job's hosts."""
    return {index: cue for index, cue in enumerate(cues_of(timeline, [""])) if "condition" in cue}


def first_rate(timeline: TimelineSettings, *, has_bandwidth: bool) -> float | None:
    """Find the rate under which a trace's job starts. In an outage, it could never take its first step."""
    trace = timeline.get("bandwidth_trace")
    if trace and has_bandwidth:
        raise InputError(
            "a bandwidth trace sets the bandwidth from the job's start, so leave --bandwidth out"
        )
    return max(trace["parts"][0][1], LOWEST_BPS) if trace else None


def later_asks(timeline: TimelineSettings, host: str, sites: Sites, limiter: str | None) -> list[LaterAsk]:
    """Work out one host's part. An event's value is for all hosts, and all links between sites."""
    by_key, found = {quantity.key: kind_for(quantity, limiter) for quantity in quantities()}, []
    for index, cue in condition_cues(timeline).items():
        if cue["host"] in (None, host):
            kind = by_key.get(cue["condition"]) or KINDS[cue["condition"]]
            if not kind.can_change:
                raise InputError(
                    f"the {kind.name} limiter cannot change its rate during a run; use --limiter tc, which "
                    "needs root or --emulate"
                )
            later: LaterAsk = {
                "cue": index,
                "kind": kind.name,
                "ask": ask_of(kind, host, sites, cue["value"] if kind.quantity else 1, {}, {}),
                "is_temporary": bool(cue["for_s"]),
            }
            found.append(later)
    return found


def refuse_later_conflicts(timeline: TimelineSettings, asks: Sequence[Ask]) -> None:
    """Refuse later conditions that could not hold beside one host's own, or beside each other."""
    cues = list(condition_cues(timeline).values())
    for ask in asks:
        if cues and kind_named(ask["kind"]).data_path == "rdma":
            raise BadInput(
                f"the {ask['kind']} limit is for RDMA, which bypasses '{cues[0]['what']}'", "use --limiter tc"
            )
    own = {ask["kind"]: list(ask.get("towards", {"": ask["value"]}).values()) for ask in asks}
    first = {LATENCY.key: min(own.get(LATENCY.key, [0])), JITTER.key: max(own.get(JITTER.key, [0]))}
    events = [cue for cue in cues if cue["name"] in first]
    is_by_time = all(event["at_step"] is None for event in events)
    if is_by_time or all(event["at_s"] is None and not event["for_s"] for event in events):
        for moment in {edge for event in events for edge in _span(event)} - {math.inf}:
            jitter, latency = (
                _value_at(moment, key, events, first[key]) for key in (JITTER.key, LATENCY.key)
            )
            refuse_jitter_above(jitter, latency)
    else:  # steps and times may come in any order
        jitters, latencies = (
            [first[key], *(event["value"] or 0 for event in events if event["name"] == key)]
            for key in (JITTER.key, LATENCY.key)
        )
        refuse_jitter_above(max(jitters), min(latencies))


def _span(event: Event) -> tuple[float, float]:
    start = event["at_s"] or event["at_step"] or 0
    return start, start + (event["for_s"] or math.inf)


def _value_at(moment: float, name: str, events: Sequence[Event], first: float) -> float:
    holding = (one for one in events if one["name"] == name and _span(one)[0] <= moment < _span(one)[1])
    latest = max(holding, key=lambda event: (_span(event)[0], bool(event["for_s"])), default=None)
    return (latest["value"] or 0) if latest else first
