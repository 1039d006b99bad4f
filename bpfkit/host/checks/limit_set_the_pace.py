"""The job's traffic waited for the limit, and not only for something slower."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.host.checks import Doubt, EachHostCheck, unchecked, warning
from bpfkit.host.checks._times import times_withheld
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.kinds import MOST_HARM, AnyKind
from bpfkit.host.conditions.links import BANDWIDTH, LITTLE_BYTES, distinct_values
from bpfkit.host.evidence import Evidence, parts_of, was_changed

if TYPE_CHECKING:
    from bpfkit.protocol.samples import Reading

_LARGEST_PACKET_BYTES = 64 << 10  # before the card cuts it up
_LEAST_SHARE = 0.1


class LimitSetThePace(EachHostCheck):
    claim = "the job's traffic waited for the limit"
    order = 65

    def applies(self, evidence: Evidence) -> bool:
        return any(_has_a_queue(kind) for kind, _ in evidence.conditions())

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        for kind, readings in evidence.conditions():
            if not _has_a_queue(kind):
                continue
            parts = parts_of(readings)
            if any(part[end].get("held_back") is None for part in parts for end in (0, -1)):
                yield unchecked(f"{kind.title(None)} does not count the traffic that waited for it")
                continue
            sent = sum(map(_sent, parts))
            if sent < LITTLE_BYTES and (readings[0].get("own_site") or was_changed(readings)):
                continue  # other hosts carry its site's traffic to the other sites, or it held only briefly
            if sum(map(_held_back_bytes, parts)) > _LEAST_SHARE * sent:
                continue
            rate = distinct_values(max(parts, key=_sent)[0])[0]
            seen = f"{kind.title(None)} held back less than {_LEAST_SHARE:.0%} of the job's traffic"
            share = _share_on_the_wire(sent, rate, evidence)
            if min(share, _share_of_head_starts(rate, evidence)) <= MOST_HARM:
                yield warning(f"{seen}, so the link, the cores or the job itself set the pace")
            else:
                yield times_withheld(
                    evidence,
                    f"{seen}, which would fill such a link for {share:.0%} of the time. Either the "
                    "messages fit in the limit's head start, or the hosts cannot send that fast; give a "
                    "lower --bandwidth",
                )


def _has_a_queue(kind: AnyKind) -> bool:
    """Pacing has none. Its own proof holds the time that the job waited against the bytes."""
    return kind.quantity == BANDWIDTH and kind.needs_root


def _sent(part: list[Reading]) -> int:
    return (part[-1]["bytes"] or 0) - (part[0]["bytes"] or 0)


def _held_back_bytes(part: list[Reading]) -> int:
    waits = (part[-1]["held_back"] or 0) - (part[0]["held_back"] or 0)
    return waits * min(Bucket(round(distinct_values(part[0])[-1])).size_bytes, _LARGEST_PACKET_BYTES)


def _share_on_the_wire(sent: int, rate_bps: float, evidence: Evidence) -> float:
    """Find the share of the measured steps, or else of the run, for which a real link would be busy."""
    seconds = evidence.samples[-1]["time"] - evidence.samples[0]["time"]
    steps = evidence.measured_steps
    if steps and steps.has("sent_bytes"):
        sent = min(sent, sum(steps["sent_bytes"]))
        seconds = sum(steps["ms"]) / 1000
    return 8 * sent / rate_bps / seconds if seconds else 0


def _share_of_head_starts(rate_bps: float, evidence: Evidence) -> float:
    """Find the most that the bucket can have spared the steps: a large message gains it only once."""
    steps = evidence.measured_steps
    collectives = sum(steps["collectives"])
    if not collectives:
        return 1
    messages: int = collectives * 2 * (evidence.host_count - 1)  # as in a ring's all-reduce
    return 1000 * messages * Bucket(round(rate_bps)).head_start_s / float(sum(steps["ms"]))
