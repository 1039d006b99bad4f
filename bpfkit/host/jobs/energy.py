"""The GPUs' mean power over some stretches of a run, from nvidia-smi's readings. Pure.

nvidia-smi has no energy counter. Its power is that of an instant, or on newer GPUs the last second's mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.metrics import counted_metrics, reached_target
from bpfkit.host.jobs.step_summary import POWER_LAG_S

if TYPE_CHECKING:
    from bpfkit.protocol.metrics import RecordedMetric
    from bpfkit.protocol.record import RecordedHost, RecordedJob
    from bpfkit.protocol.results import PowerReading, Span
    from bpfkit.protocol.samples import Sample

_FEWEST_READINGS = 5
_WIDEST_GAP = 1 / 3  # of the time
_RIGHT_WITHIN = 0.05  # at two standard errors
_SLOWEST_READINGS_S = 2.0  # the monitor's pace in a long run


class Unknown(NamedTuple):
    why: str
    needs_s: float | None = None  # the time that would settle it


def power_readings(samples: Iterable[Sample]) -> list[PowerReading]:
    return [
        {
            "began": sample["time"],
            "ended": sample.get("gpus_read", sample["time"]),
            "watts": {str(gpu["index"]): gpu["power_w"] for gpu in sample["gpus"]},
        }
        for sample in samples
        if "gpus" in sample
    ]


class Power(NamedTuple):
    """What a run's hosts have read of their GPUs."""

    job: RecordedJob
    hosts: Sequence[RecordedHost]
    readings: Mapping[str, Sequence[PowerReading]]  # by host

    @classmethod
    def of(cls, evidence: RunEvidence) -> Power:
        readings = {host: result["power"] for host, result in evidence.results.items()}
        return cls(evidence.job, evidence.hosts, readings)

    def joules_to_target(self, metric: RecordedMetric, time_s: float) -> float | str:
        watts = self.mean_watts([[metric["origin"], metric["origin"] + time_s]], metric["host"])
        if not isinstance(watts, Unknown):
            return round(watts * time_s, 1)
        advice = f"; give an --until that takes {watts.needs_s:.0f} s or more" if watts.needs_s else ""
        return watts.why + advice

    def mean_watts(self, spans: Sequence[Span], clock_of: str) -> float | Unknown:
        """Add up all GPUs, during spans of one host's clock."""
        if self.job["background"]:
            return Unknown("the GPUs also worked for the background command; run the job without it")
        offsets = {host["name"]: host["clock_offset_s"] or 0 for host in self.hosts}
        total = 0.0
        for host, gpus in self._gpus_to_count():
            readings = self.readings.get(host, ())
            if readings and all(one["watts"].get(gpu) is None for one in readings for gpu in gpus):
                return Unknown(f"nvidia-smi tells no power for the GPUs of {host}")
            ahead_s = offsets[host] - offsets[clock_of]
            own = [[began + ahead_s, ended + ahead_s] for began, ended in spans]
            watts = _mean(list(_within(own, readings, gpus)), sum(ended - began for began, ended in own))
            if isinstance(watts, Unknown):
                return watts
            total += watts
        return total

    def _gpus_to_count(self) -> Iterator[tuple[str, list[str]]]:
        """List each host's indexes. A GPU that emulated hosts share goes to the first."""
        shared: set[str] = set()
        for host in self.hosts:
            gpus = [gpu for gpu in host.get("gpus", []) if gpu["uuid"] not in shared]
            if "emulation" in (host["connection"] or {}):
                shared.update(gpu["uuid"] for gpu in gpus)
            if gpus:
                yield host["name"], [str(gpu["index"]) for gpu in gpus]


def has_gpus(hosts: Iterable[RecordedHost]) -> bool:
    return any(host.get("gpus") for host in hosts)


def watts_in_steps(evidence: RunEvidence) -> float | str | None:
    """Give the power during the steps that the step time covers, or why it is withheld."""
    if not (evidence.timed_ranks and has_gpus(evidence.hosts)):
        return None
    rank = evidence.timed_ranks[0]
    watts = Power.of(evidence).mean_watts(rank.account["spans"], rank.host)
    if not isinstance(watts, Unknown):
        return watts
    if not watts.needs_s:
        return watts.why
    figures = rank.figures
    needed = math.ceil(1000 * watts.needs_s * figures["measured_steps"] / max(rank.measured_ms, 1))
    advice = f"take more steps, as with --steps {figures['steps'] - figures['measured_steps'] + needed}"
    if len(rank.account["spans"]) > 1 or rank.outside_ms > rank.measured_ms * _RIGHT_WITHIN:
        advice += ", and train for some seconds between two validations"
    return f"{watts.why}; {advice}"


def joules_to_target(evidence: RunEvidence) -> float | str | None:
    until, reached = evidence.job["until"], reached_target(evidence.results)
    if not (until and reached and has_gpus(evidence.hosts)):
        return None
    metric = counted_metrics(evidence.results)[until["metric"]]
    return Power.of(evidence).joules_to_target(metric, reached["time_s"])


def _within(
    spans: Sequence[Span], readings: Sequence[PowerReading], gpus: Sequence[str]
) -> Iterator[tuple[float, float]]:
    """Yield the readings that hold nothing from outside the spans: the time in those so far, and watts."""
    index, earlier_s = 0, 0.0
    for reading in readings:
        while index < len(spans) and spans[index][1] < reading["ended"]:
            earlier_s += spans[index][1] - spans[index][0]
            index += 1
        watts = [reading["watts"].get(gpu) for gpu in gpus]
        if index < len(spans) and spans[index][0] <= reading["began"] - POWER_LAG_S and None not in watts:
            yield earlier_s + reading["began"] - spans[index][0], sum(filter(None, watts))


def _mean(readings: Sequence[tuple[float, float]], seconds: float) -> float | Unknown:
    """Let each reading stand for the time that is nearest to it."""
    times, watts = [at for at, _ in readings], [drawn for _, drawn in readings]
    widest_s = max(later - earlier for earlier, later in zip([0, *times], [*times, seconds]))
    if len(readings) < _FEWEST_READINGS or widest_s > _WIDEST_GAP * seconds:
        needs_s = 2 * _FEWEST_READINGS * max(min(widest_s, seconds / (len(readings) + 1)), POWER_LAG_S)
        why = f"the GPUs' power was read too seldom for {seconds:.1f} s of steps"
        return Unknown(why, max(needs_s, 1.5 * widest_s / _WIDEST_GAP))
    edges = [0, *((earlier + later) / 2 for earlier, later in zip(times, times[1:])), seconds]
    weights = [(later - earlier) / seconds for earlier, later in zip(edges, edges[1:])]
    mean = sum(weight * drawn for weight, drawn in zip(weights, watts))
    # Neighbours' differences tell the scatter, and leave out a slow drift, which the readings do follow.
    variance = sum((later - earlier) ** 2 for earlier, later in zip(watts, watts[1:])) / 2 / (len(watts) - 1)
    error = 2 * math.sqrt(variance * sum(weight**2 for weight in weights))
    if error > _RIGHT_WITHIN * mean:
        why = f"the GPUs' power swings, so its {len(watts)} readings tell its mean only to {error / mean:.0%}"
        more = 1.5 * (error / mean / _RIGHT_WITHIN) ** 2
        return Unknown(why, more * max(seconds, len(watts) * _SLOWEST_READINGS_S))
    return mean
