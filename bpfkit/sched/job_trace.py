"""A workload as a list of jobs, and the CSV that stores it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bpfkit.storage import write_csv


class TraceJob(NamedTuple):
    """One job to replay.

    Its work is `iterations` of `iter_time_s` if both are known, or else `duration_s`.
    """

    job_id: int
    arrival_s: float
    gpus: int
    duration_s: float
    model: str | None = None
    iterations: int | None = None
    iter_time_s: float | None = None
    cores_per_gpu: float | None = None
    mem_gb_per_gpu: float | None = None
    preemptible: bool = True
    user: str = ""
    name: str = ""


@dataclass
class JobTrace:
    """The jobs of a file. `skipped` counts, by reason, the records that are not jobs to replay."""

    jobs: list[TraceJob] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


_ALWAYS_WRITTEN = ("job_id", "model", "arrival_s", "gpus", "duration_s", "iterations", "iter_time_s")


def write_trace(path: Path, jobs: Iterable[TraceJob]) -> None:
    """Write jobs as a CSV, without the optional columns that none of them uses."""
    rows = [job._asdict() for job in jobs]
    columns = [*_ALWAYS_WRITTEN] + [
        name
        for name, default in TraceJob._field_defaults.items()
        if name not in _ALWAYS_WRITTEN and any(row[name] != default for row in rows)
    ]
    write_csv(path, columns, [[plain(row[name]) for name in columns] for row in rows])


def plain(value: object) -> object:
    """Prepare a value for a CSV cell, without the noise in a float's last digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.15g}")
    return value


def numbered(jobs: Iterable[TraceJob]) -> list[TraceJob]:
    """Put a log's jobs in order of arrival, with ids and times that count from the first."""
    ordered = sorted(jobs, key=lambda job: job.arrival_s)
    return [
        job._replace(job_id=number, arrival_s=job.arrival_s - ordered[0].arrival_s)
        for number, job in enumerate(ordered)
    ]
