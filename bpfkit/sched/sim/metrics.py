"""The figures that sum up a simulation or a workload."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TypedDict

from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.sim.history import ClusterSample, SimHistory
from bpfkit.sched.sim.simulation import STATIC_GAP_BELOW_S


class Metrics(TypedDict):
    """The figures of one simulation. The keys are those of `sim --json` and the columns of `sim --csv`."""

    jobs: int
    mean_jct_s: float
    p50_jct_s: float
    p90_jct_s: float
    p95_jct_s: float
    p99_jct_s: float
    p999_jct_s: float
    max_jct_s: float
    makespan_s: float
    mean_responsiveness_s: float
    p99_responsiveness_s: float
    preemptions: int
    mean_slowdown: float
    max_slowdown: float
    fairness: float
    gpu_use: float
    core_use: float
    memory_use: float
    too_large: list[int]


class WorkloadFacts(TypedDict):
    """What a workload is like. The keys are those of `sim --describe --json`."""

    jobs: int
    span_s: float
    jobs_per_hour: float | None  # None if all arrive at the start.
    gpu_hours: float
    cluster_gpus: int
    offered_load: float | None  # The work that arrives, over the work that the cluster can do meanwhile.
    duration_s: dict[str, float]  # By statistic.
    gpus: dict[int, int]  # How many jobs ask for each number of GPUs.
    models: dict[str, int]
    users: int


def synergy_percentile(ordered: Sequence[float], percent: float) -> float:
    """Blend the two values nearest to a percentile, as Synergy's simulator does.

    Elsewhere bpfkit picks the nearest value (`common.stats.percentile`). That would give 156.9217 h as the
    99th percentile of Synergy's default workload, where its authors publish 156.9331 h.
    """
    position = (len(ordered) - 1) * percent / 100
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def summarise(history: SimHistory, cluster: Capacity, response_lag_s: float = 0.0) -> Metrics:
    """Sum a simulation up. Use is averaged from the first measured arrival to the last measured finish."""
    outcomes = history.outcomes
    jcts = sorted(outcome.jct_s for outcome in outcomes)
    waits = sorted(outcome.wait_s + response_lag_s for outcome in outcomes)
    slowdowns = [o.jct_s / o.duration_s for o in outcomes if o.duration_s and o.jct_s] or [1.0]
    start_s = min(outcome.arrival_s for outcome in outcomes)
    end_s = max(outcome.finish_s for outcome in outcomes)
    (use,) = resample(history.timeline, start_s, end_s, 1)
    return {
        "jobs": len(outcomes),
        "mean_jct_s": _mean(jcts),
        "p50_jct_s": synergy_percentile(jcts, 50),
        "p90_jct_s": synergy_percentile(jcts, 90),
        "p95_jct_s": synergy_percentile(jcts, 95),
        "p99_jct_s": synergy_percentile(jcts, 99),
        "p999_jct_s": synergy_percentile(jcts, 99.9),
        "max_jct_s": jcts[-1],
        "makespan_s": end_s - start_s,
        "mean_responsiveness_s": _mean(waits),
        "p99_responsiveness_s": synergy_percentile(waits, 99),
        "preemptions": sum(outcome.preemptions for outcome in outcomes),
        "mean_slowdown": _mean(slowdowns),
        "max_slowdown": max(slowdowns),
        "fairness": _jain_index([1 / slowdown for slowdown in slowdowns]),
        "gpu_use": use.gpus / cluster.gpus,
        "core_use": use.cores / cluster.cores,
        "memory_use": use.memory_gb / cluster.memory_gb,
        "too_large": history.too_large,
    }


def resample(
    timeline: Sequence[ClusterSample], start_s: float, end_s: float, count: int
) -> list[ClusterSample]:
    """Take the time-weighted means over `count` equal parts of a span."""
    width = (end_s - start_s) / count or 1.0
    parts: list[list[tuple[float, ClusterSample]]] = [[] for _ in range(count)]
    for sample, following in pairwise(timeline):
        low = max((sample.time_s - start_s) / width, 0)
        high = min((following.time_s - start_s) / width, count)
        if low < high:
            for part in range(int(low), math.ceil(high)):
                parts[part].append((min(high, part + 1) - max(low, part), sample))
    figures = range(1, len(ClusterSample._fields))
    return [
        ClusterSample(
            start_s + number * width, *(sum(weight * sample[f] for weight, sample in part) for f in figures)
        )
        for number, part in enumerate(parts)
    ]


def describe(jobs: Sequence[TraceJob], cluster: Capacity) -> WorkloadFacts:
    """Sum a workload up, without simulating it."""
    durations = sorted(job.duration_s for job in jobs)
    span_s = jobs[-1].arrival_s - jobs[0].arrival_s
    gpu_seconds = sum(job.duration_s * job.gpus for job in jobs)
    all_at_once = span_s <= STATIC_GAP_BELOW_S * len(jobs)
    return {
        "jobs": len(jobs),
        "span_s": span_s,
        "jobs_per_hour": None if all_at_once else 3600 * (len(jobs) - 1) / span_s,
        "gpu_hours": gpu_seconds / 3600,
        "cluster_gpus": cluster.gpus,
        "offered_load": None if all_at_once else gpu_seconds / (span_s * cluster.gpus),
        "duration_s": {
            "min": durations[0],
            "mean": _mean(durations),
            **{f"p{percent}": synergy_percentile(durations, percent) for percent in (50, 90, 99)},
            "max": durations[-1],
        },
        "gpus": dict(sorted(Counter(job.gpus for job in jobs).items())),
        "models": dict(Counter(job.model for job in jobs if job.model).most_common()),
        "users": len({job.user for job in jobs if job.user}),
    }


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _jain_index(values: Sequence[float]) -> float:
    """Measure fairness: 1 if all are equal, down to 1/n if one has everything."""
    return _mean(values) ** 2 / _mean([value * value for value in values])
