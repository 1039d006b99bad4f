"""Holds the pacer's counts against what the host sent while the job's steps were timed. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.format import format_size
from bpfkit.host.conditions.kinds import MOST_HARM, kind_named

if TYPE_CHECKING:
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Paced
    from bpfkit.protocol.samples import Payload, Sample

_NOT_STARTED: Paced = {
    "connections": 0,
    "bytes": 0,
    "payload_bytes": 0,
    "early_bytes": 0,
    "borrowed_at": 0,
    "ahead_s": 0,
    "cpu_s": 0,
}
# The pacer and the host are not read in one instant, and packets leave merged.
_BLUR_BYTES = 128 << 10


class Moment(NamedTuple):
    time: float
    paced: Paced
    host: Payload
    rate_bps: float


class Stretch(NamedTuple):
    """The time between two samples."""

    first: Moment
    last: Moment
    began: float  # when the steps did

    @classmethod
    def around_the_steps(cls, evidence: Evidence) -> Stretch | None:
        """Take the shortest one that holds the timed steps. Without steps, it is the whole run."""
        moments = list(_moments(evidence.samples))
        if len(moments) < 2:
            return None
        steps = evidence.timed_steps
        began, ended = (steps.began, steps.ended) if steps else (moments[0].time, moments[-1].time)
        first = next((one for one in reversed(moments) if one.time <= began), moments[0])
        last = next((one for one in moments if one.time >= ended), moments[-1])
        return cls(first, last, began) if last.time > first.time else None

    def objections(self) -> Iterator[str]:
        """Object to the bytes that were not paced, if a link would have needed a while for them."""
        (_, paced_before, before, _), (_, paced, host, rate_bps) = self.first, self.last
        reached = paced["payload_bytes"] - paced_before["payload_bytes"]
        unrelated = host["unrelated_bytes"] - before["unrelated_bytes"]
        missed = host["own_bytes"] - before["own_bytes"] - reached
        unknown = host["total_bytes"] - before["total_bytes"] - unrelated - reached
        early = paced["early_bytes"] - paced_before["early_bytes"] if paced["borrowed_at"] > self.began else 0
        allowed = _BLUR_BYTES + MOST_HARM * self._seconds * rate_bps / 8
        if max(missed, unknown, 0) + early <= allowed:
            return
        bypassed = "the job's traffic bypassed the pace limit:"
        if early > max(missed, unknown):
            yield (
                f"{bypassed} {format_size(early)} left through new connections before those were paced. "
                "Open them before the measured steps, or raise --warmup"
            )
        elif missed > unknown / 2:
            yield (
                f"{bypassed} {format_size(missed)} went to the other hosts from a process of yours that "
                "pacing does not reach, such as a program that is not Python, or another job. "
                "Use --emulate or tc"
            )
        else:
            yield (
                f"the pace limit is unproven: the host sent {format_size(unknown)} that was not paced, "
                "by UDP or in short connections, and the job's part cannot be told from that of others. "
                "If it is the job's, use --emulate or tc"
            )

    def doubts(self) -> Iterator[str]:
        blur_s = 8 * _BLUR_BYTES / self.last.rate_bps
        ahead_s = self.last.paced["ahead_s"] - self.first.paced["ahead_s"]
        if ahead_s > MOST_HARM * self._seconds + blur_s:
            yield (
                f"pacing could not hold the job's messages back: on such a link they would have waited for "
                f"another {ahead_s / self._seconds:.0%} of the time. They are small, or the hosts cannot "
                "send that fast; give a lower --bandwidth, or use --emulate or tc"
            )

    @property
    def _seconds(self) -> float:
        return self.last.time - self.first.time


def _moments(samples: list[Sample]) -> Iterator[Moment]:
    """Yield the sample from before the pacer started, and those in which it answered."""
    for index, sample in enumerate(samples):
        for seen in sample["conditions"]:
            paced = seen.get("paced") or (_NOT_STARTED if index == 0 else None)
            if paced and not kind_named(seen["kind"]).needs_root:
                yield Moment(sample["time"], paced, sample["payload"], seen["value"])
