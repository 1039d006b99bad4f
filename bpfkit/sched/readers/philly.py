"""Microsoft's Philly `cluster_job_log` (Jeon et al., ATC 2019)."""

from pathlib import Path
from typing import Any, NamedTuple

from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace, TraceJob, numbered
from bpfkit.sched.readers.cluster_logs import convert, load_json, moment
from bpfkit.sched.readers.jobs_csv import ReadOptions

_HOUR = 3600


class _Stay(NamedTuple):
    """One attempt of a job that held GPUs for some time."""

    duration_s: float
    gpus: int


def read_philly(path: Path, options: ReadOptions) -> JobTrace:
    """Read the whole log. A job lasts as long as all its attempts together, on the GPUs of the last."""
    log = load_json(path)
    if not isinstance(log, list):
        raise InputError(f"{path}: a Philly job log is a JSON array of jobs")
    return convert(path, ((f"job {number}", job) for number, job in enumerate(log, start=1)), _job)


def read_philly_as_synergy(path: Path, options: ReadOptions) -> JobTrace:
    """Read the part of the log that Synergy replays with real durations."""
    trace = read_philly(path, options)
    kept = [
        job
        for job in trace.jobs
        if 10**1.5 < job.duration_s / 60 < 10**4
        and job.gpus in (1, 2, 4, 8, 16)
        and 2400 * _HOUR <= job.arrival_s <= 3000 * _HOUR
    ][:8000]
    trace.skipped["outside Synergy's sizes, durations or hours"] += len(trace.jobs) - len(kept)
    trace.jobs = numbered(kept)
    return trace


def _job(record: Any) -> TraceJob | str:
    attempts = [_attempt(attempt) for attempt in record["attempts"]]
    submitted = moment(record["submitted_time"])
    if not attempts or submitted is None:
        return "that never started"
    if attempts[-1] is None:
        return "whose last attempt has no end, length or GPU"
    duration_s = sum(attempt.duration_s for attempt in attempts if attempt)
    user = str(record.get("user") or "")
    name = str(record["jobid"])
    return TraceJob(0, submitted, attempts[-1].gpus, duration_s, user=user, name=name)


def _attempt(attempt: Any) -> _Stay | None:
    start = moment(attempt.get("start_time"))
    end = moment(attempt.get("end_time"))
    gpus = sum(len(server["gpus"]) for server in attempt.get("detail") or ())
    if start is None or end is None or end <= start or not gpus:
        return None
    return _Stay(end - start, gpus)
