"""The job's traffic waited for the limit, and not only for something slower."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, unchecked, warning
from bpfkit.host.checks._times import times_withheld
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.kinds import MOST_HARM, AnyKind
from bpfkit.host.conditions.links import BANDWIDTH, LITTLE_BYTES, distinct_values
from bpfkit.host.evidence import Evidence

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
            first, last = readings[0], readings[-1]
            before, after = first.get("held_back"), last.get("held_back")
            if before is None or after is None:
                yield unchecked(f"{kind.title(None)} does not count the traffic that waited for it")
                continue
            sent = (last["bytes"] or 0) - (first["bytes"] or 0)
            if first.get("own_site") and sent < LITTLE_BYTES:
                continue  # other hosts carry its site's traffic to the other sites
            rates = distinct_values(first)
            bytes_per_wait = min(Bucket(round(rates[-1])).size_bytes, _LARGEST_PACKET_BYTES)
            if (after - before) * bytes_per_wait > _LEAST_SHARE * sent:
                continue
            seen = f"{kind.title(None)} held back less than {_LEAST_SHARE:.0%} of the job's traffic"
            share = _share_on_the_wire(sent, rates[0], evidence)
            if min(share, _share_of_head_starts(rates[0], evidence)) <= MOST_HARM:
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
