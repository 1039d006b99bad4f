"""The figures that sum up a simulation or a workload."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.sim.simulation import ClusterSample, SimHistory


def percentile(ordered: Sequence[float], percent: float) -> float:
    """With linear interpolation."""
    position = (len(ordered) - 1) * percent / 100
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def summarise(history: SimHistory, cluster: Capacity, response_lag_s: float = 0.0) -> dict[str, Any]:
    """Use is averaged from the first measured arrival to the last measured finish."""
    outcomes = history.outcomes
    jcts = sorted(outcome.jct_s for outcome in outcomes)
    waits = sorted(outcome.start_s - outcome.arrival_s + response_lag_s for outcome in outcomes)
    slowdowns = [o.jct_s / o.duration_s for o in outcomes if o.duration_s and o.jct_s] or [1.0]
    start_s, end_s = min(o.arrival_s for o in outcomes), max(o.finish_s for o in outcomes)
    (use,) = resample(history.timeline, start_s, end_s, 1)
    return {
        "jobs": len(outcomes),
        "mean_jct_s": _mean(jcts),
        **{f"p{p}_jct_s".replace(".", ""): percentile(jcts, p) for p in (50, 90, 95, 99, 99.9)},
        "max_jct_s": jcts[-1],
        "makespan_s": end_s - start_s,
        "mean_responsiveness_s": _mean(waits),
        "p99_responsiveness_s": percentile(waits, 99),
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
    """The time-weighted means over `count` equal parts of a span."""
    width = (end_s - start_s) / count or 1.0
    parts: list[list[tuple[float, ClusterSample]]] = [[] for _ in range(count)]
    for sample, following in pairwise(timeline):
        low, high = (
            max((sample.time_s - start_s) / width, 0),
            min((following.time_s - start_s) / width, count),
        )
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


def describe(jobs: Sequence[TraceJob], cluster: Capacity) -> dict[str, Any]:
    """`offered_load` is the work that arrives over the work that the cluster can do meanwhile."""
    durations = sorted(job.duration_s for job in jobs)
    span_s = jobs[-1].arrival_s - jobs[0].arrival_s
    gpu_seconds = sum(job.duration_s * job.gpus for job in jobs)
    all_at_once = span_s <= 0.0015 * len(jobs)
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
            **{f"p{percent}": percentile(durations, percent) for percent in (50, 90, 99)},
            "max": durations[-1],
        },
        "gpus": dict(sorted(Counter(job.gpus for job in jobs).items())),
        "models": dict(Counter(job.model for job in jobs if job.model).most_common()),
        "users": len({job.user for job in jobs if job.user}),
    }


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _jain_index(values: Sequence[float]) -> float:
    """1 if all are equal, down to 1/n if one has everything."""
    return _mean(values) ** 2 / _mean([value * value for value in values])
