"""The live queue's jobs and hosts, in words. What other people wrote is made printable."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.format import (
    format_cores,
    format_duration,
    format_ranges,
    format_size,
    numbered,
    printable,
    shortened,
)

if TYPE_CHECKING:  # they take a while to import, and `bpfkit --help` needs none of them
    from bpfkit.sched.queue.messages import HostView, JobView

HOST_HEADINGS = ("HOST", "STATE", "GPUS", "FREE", "CORES", "MEMORY", "JOBS", "")
JOB_HEADINGS = ("JOB", "USER", "STATE", "GPUS", "WHERE", "STEP", "RAN", "PREEMPTED", "NAME", "")

_NAME_WIDTH = 40


def host_row(host: HostView) -> Sequence[object]:
    """Give the cells under `HOST_HEADINGS`. None is a value that is not known."""
    size: list[object] = [None, None, None, None]
    if host["gpus"]:
        size = [host["gpus"], host.get("free_gpus"), f"{host['cores']:.3g}", _memory(host["memory_gb"])]
    jobs = ",".join(map(str, host.get("jobs", [])))
    return [host["host"], host["state"], *size, jobs or None, _remark(host)]


def job_row(job: JobView) -> Sequence[object]:
    """Give the cells under `JOB_HEADINGS`. None is a value that is not known."""
    where = " ".join(f"{seat['host']}:{format_ranges(seat['gpus'])}" for seat in job["hosts"])
    return [
        job["id"],
        job["user"],
        _state(job),
        job["gpus"],
        where or None,
        _step(job),
        format_duration(job["run_s"]) if job["runs"] else None,
        job["preemptions"],
        shortened(job["name"] or shlex.join(job["command"]), _NAME_WIDTH),
        printable(next(iter(_notes(job)), "")),
    ]


def job_title(job: JobView) -> str:
    name = f" {job['name']}" if job["name"] else ""
    return f"job {job['id']}{name}: {_state(job)}"


def job_facts(job: JobView) -> list[tuple[str, str | None]]:
    """Describe a job in full, as labels and their values."""
    submitted = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job["submitted"]))
    facts: list[tuple[str, str | None]] = [
        ("command", printable(shlex.join(job["command"]))),
        ("submitted", f"{submitted} by {job['user']}"),
        ("took", f"{format_duration(job['jct_s'])} from submission to end" if job["jct_s"] else None),
        ("step", _step(job)),
        ("preemptible", "yes" if job["preemptible"] else "no checkpoint hook seen, and not --restartable"),
    ]
    for seat in job["hosts"]:
        held = f"{numbered('GPU', seat['gpus'])}, {format_cores(seat['cores'])}, {_memory(seat['memory_gb'])}"
        facts.append((seat["host"], held))
    for run in job["runs"]:
        facts.append(("run", f"{run['path']} ({run['ending'] or 'under way'})"))
    for line in _notes(job):
        facts.append(("note", printable(line)))
    return facts


def after_cancelling(job: JobView, *, dry_run: bool) -> str:
    """Say what has become of a job that somebody cancelled."""
    if dry_run and job["ended"] is None:
        return f"job {job['id']} would be cancelled"
    if job["state"] in ("finished", "failed"):
        return f"job {job['id']} had already {job['state']}"
    return f"job {job['id']} is {job['state']}"


def _state(job: JobView) -> str:
    return f"{job['state']}, INVALID" if job["valid"] is False else job["state"]


def _notes(job: JobView) -> list[str]:
    return [*job["reasons"], *job["detail"].splitlines()]


def _remark(host: HostView) -> str:
    if host["problem"]:
        return host["problem"]
    remarks = [f"GPU {stranger['gpu']} is in use by {stranger['user']}" for stranger in host["strangers"]]
    if host["gpus"] and not host["real_gpus"]:
        remarks.append("no GPUs: ranks run on the CPU")
    return "; ".join(remarks)


def _memory(gigabytes: float) -> str:
    return format_size(gigabytes * (1 << 30))


def _step(job: JobView) -> str | None:
    if job["steps"]:
        return f"{job['step'] or 0}/{job['steps']}"
    return str(job["step"]) if job["step"] else None
