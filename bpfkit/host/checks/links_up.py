"""No link between the job's hosts was down while it took its steps."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.conditions.delays.quantities import LOSS
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.evidence import Evidence

_BY_CHANCE = 1e-3  # the share of healthy runs under loss that may be taken for an outage
_LEAST_POLICED = 0.1  # a policer drops in bursts, so one drop makes the next one likely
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
        unanswered, longest = _chance_of_no_answer(evidence), _longest_packet_s(evidence)
        silent_s: dict[str, float] = {}
        for at, links in read:
            for silence in links["silences"]:
                is_in_steps = at - silence["seconds"] < ended and at > began
                is_chance = timeouts * unanswered ** (silence["timeouts"] - 1) > _BY_CHANCE
                if is_in_steps and not is_chance and silence["seconds"] > 2 * longest:
                    silent_s[silence["peer"]] = max(silent_s.get(silence["peer"], 0), silence["seconds"])
        for peer, seconds in silent_s.items():
            yield failed(
                f"a link was down during the steps: {peer} did not answer for {seconds:.1f} s or more"
            )


def _chance_of_no_answer(evidence: Evidence) -> float:
    """Find how likely the conditions are to drop a packet or its acknowledgement."""
    arrives = 1.0
    for kind, readings in evidence.conditions():
        last = readings[-1]
        if kind.quantity == LOSS:
            arrives *= (1 - last["value"] / 100) ** 2
        elif kind.drops_packets:
            dropped = last["dropped_bytes"] or 0
            arrives *= 1 - max(dropped / (dropped + (last["bytes"] or 1)), _LEAST_POLICED)
    return 1 - arrives


def _longest_packet_s(evidence: Evidence) -> float:
    """Find how long a limit can hold one packet, during which nothing is heard."""
    rates = (readings[0]["value"] for kind, readings in evidence.conditions() if kind.quantity == BANDWIDTH)
    return max((_LARGEST_PACKET_BITS / rate for rate in rates if rate), default=0)
