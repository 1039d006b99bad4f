"""The job's traffic waited for the limit, and not only for something slower."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, unchecked, warning
from bpfkit.host.conditions.links import BANDWIDTH, LITTLE_BYTES
from bpfkit.host.evidence import Evidence

_LARGEST_PACKET_BYTES = 64 << 10  # before the card cuts it up
_LEAST_SHARE = 0.1


class LimitSetThePace(EachHostCheck):
    claim = "the job's traffic waited for the limit"
    order = 65

    def applies(self, evidence: Evidence) -> bool:
        return any(kind.quantity == BANDWIDTH for kind, _ in evidence.conditions())

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        for kind, readings in evidence.conditions():
            if kind.quantity != BANDWIDTH:
                continue
            first, last = readings[0], readings[-1]
            before, after = first.get("held_back"), last.get("held_back")
            if before is None or after is None:
                yield unchecked(f"{kind.title(None)} does not count the traffic that waited for it")
                continue
            sent = (last["bytes"] or 0) - (first["bytes"] or 0)
            if first.get("own_site") and sent < LITTLE_BYTES:
                continue  # other hosts carry its site's traffic to the other sites
            if (after - before) * _LARGEST_PACKET_BYTES <= _LEAST_SHARE * sent:
                yield warning(
                    f"{kind.title(None)} held back less than {_LEAST_SHARE:.0%} of the job's traffic, "
                    "so the link, the cores or the job itself set the pace"
                )
