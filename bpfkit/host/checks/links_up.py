"""No link between the job's hosts was down while it took its steps, unless its timeline asked for that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.conditions.delays.quantities import LATENCY, LOSS
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.evidence import Evidence
from bpfkit.host.timeline.events import is_fault
from bpfkit.host.timeline.story import Act, Story

if TYPE_CHECKING:
    from bpfkit.host.conditions.kinds import AnyKind
    from bpfkit.host.conditions.quantity import Quantity
    from bpfkit.protocol.samples import Reading, Silence

    Conditions = list[tuple[AnyKind, list[Reading]]]

_BY_CHANCE = 1e-3  # the share of healthy runs under loss that may be taken for an outage
_LEAST_POLICED = 0.1  # a policer drops in bursts, so one drop makes the next one likely
_SLACK_S = 0.5
_LEAST_TIMEOUT_S = 0.2  # TCP's, which doubles each time
_LARGEST_PACKET_BITS = 8 << 16


class LinksUp(Disturbance, EachHostCheck):
    claim = "no link between the hosts was down during the steps"
    order = 36

    def applies(self, evidence: Evidence) -> bool:
        return evidence.host_count > 1 and bool(evidence.timed_steps)

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        steps = evidence.timed_steps
        began, ended = steps.began, steps.ended
        read = [(sample["time"], sample["links"]) for sample in evidence.samples if "links" in sample]
        for (earlier, before), (later, after) in zip(read, read[1:]):
            if after["carrier_changes"] > before["carrier_changes"] and earlier < ended and later > began:
                yield failed("a link was down during the steps: the job's interface lost its carrier")

        timeouts = max(read[-1][1]["timeouts"] - read[0][1]["timeouts"], 1) if read else 1
        own = [  # as the run began
            (kind, [seen for seen in readings if not seen.get("turn")] or readings)
            for kind, readings in evidence.conditions()
        ]
        silent_s: dict[str, float] = {}
        for at, links in read:
            for silence in links["silences"]:
                since = at - silence["seconds"]
                acts = _acts_behind(silence, at, evidence.timeline)
                if since >= ended or at <= began or any(is_fault(act.cue) for act in acts):
                    continue
                is_chance = (
                    timeouts * _chance_of_no_answer(own, acts) ** (silence["timeouts"] - 1) > _BY_CHANCE
                )
                if not is_chance and silence["seconds"] > 2 * _longest_packet_s(own, acts):
                    silent_s[silence["peer"]] = max(silent_s.get(silence["peer"], 0), silence["seconds"])
        for peer, seconds in silent_s.items():
            yield failed(
                f"a link was down during the steps: {peer} did not answer for {seconds:.1f} s or more"
            )


def _acts_behind(silence: Silence, at: float, story: Story) -> list[Act]:
    """List the events that may explain a silence. TCP's next try can take as long again as it has waited."""

    def tried_again_by(start: float, stop: float) -> float:
        waited_s = stop - min(start, at - silence["seconds"])
        return stop + max(waited_s, _LEAST_TIMEOUT_S * 2.0 ** silence["timeouts"]) + _SLACK_S

    of_its_ends = (act for act in story.acts if act.host in (silence["peer"], story.host))
    return [act for act in of_its_ends if act.stretch.start - _SLACK_S <= at <= tried_again_by(*act.stretch)]


def _values(quantity: Quantity, acts: list[Act]) -> list[float]:
    return list(filter(None, (act.cue["value"] for act in acts if act.cue["name"] == quantity.key)))


def _chance_of_no_answer(own: Conditions, acts: list[Act]) -> float:
    """Find how likely the conditions are to drop a packet or its acknowledgement."""
    arrives = (1 - max(_values(LOSS, acts), default=0) / 100) ** 2
    for kind, readings in own:
        last = readings[-1]
        if kind.quantity == LOSS:
            arrives *= (1 - last["value"] / 100) ** 2
        elif kind.drops_packets:
            dropped = last["dropped_bytes"] or 0
            arrives *= 1 - max(dropped / (dropped + (last["bytes"] or 1)), _LEAST_POLICED)
    return 1 - arrives


def _longest_packet_s(own: Conditions, acts: list[Act]) -> float:
    """Find how long a limit or a rising latency can hold one packet, during which nothing is heard."""
    rates = [readings[0]["value"] for kind, readings in own if kind.quantity == BANDWIDTH]
    held_s = (_LARGEST_PACKET_BITS / rate for rate in [*rates, *_values(BANDWIDTH, acts)] if rate)
    return max([0, *held_s, *(ms / 1000 for ms in _values(LATENCY, acts))])
