"""The queue's jobs and hosts, for a terminal."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from bpfkit.cli.output import note, print_table
from bpfkit.cli.wording import span
from bpfkit.common.format import format_duration, format_size

if TYPE_CHECKING:
    from bpfkit.sched.queue.messages import HostView, JobView, LogView, SeatView


_COMMAND_WIDTH = 40


def print_hosts(hosts: Sequence[HostView]) -> None:
    def row(host: HostView) -> list[object]:
        size = [host["gpus"], host.get("free_gpus"), f"{host['cores']:.3g}", _memory(host)]
        jobs = ",".join(map(str, host.get("jobs", []))) or None
        return [host["host"], host["state"], *(size if host["gpus"] else [None] * 4), jobs, _remark(host)]

    print_table(["HOST", "STATE", "GPUS", "FREE", "CORES", "MEMORY", "JOBS", ""], map(row, hosts))


def print_jobs(jobs: Sequence[JobView]) -> None:
    def row(job: JobView) -> list[object]:
        label = job["name"] or _command(job)
        return [
            job["id"],
            job["user"],
            job["state"],
            job["gpus"],
            " ".join(f"{seat['host']}:{span(seat['gpus'])}" for seat in job["hosts"]) or None,
            _step(job),
            format_duration(job["run_s"]) if job["runs"] else None,
            job["preemptions"],
            label if len(label) <= _COMMAND_WIDTH else label[: _COMMAND_WIDTH - 3] + "...",
            _harmless(job["detail"].partition("\n")[0]),
        ]

    if not jobs:
        return click.echo("no jobs")
    header = ["JOB", "USER", "STATE", "GPUS", "WHERE", "STEP", "RAN", "PREEMPTED", "NAME", ""]
    return print_table(header, map(row, jobs))


def print_in_full(jobs: Sequence[JobView]) -> None:
    for job in jobs:
        lines = [
            ("command", _command(job)),
            (
                "submitted",
                f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(job['submitted']))} by {job['user']}",
            ),
            ("took", job["jct_s"] and f"{format_duration(job['jct_s'])} from submission to end"),
            ("step", _step(job)),
            (
                "preemptible",
                "yes" if job["preemptible"] else "no checkpoint hook seen, and not --restartable",
            ),
            *(
                (seat["host"], f"GPUs {span(seat['gpus'])}, {seat['cores']:.3g} cores, {_memory(seat)}")
                for seat in job["hosts"]
            ),
            *(("run", f"{run['path']} ({run['ending'] or 'under way'})") for run in job["runs"]),
            *(("note", _harmless(line)) for line in job["detail"].splitlines()),
        ]
        click.secho(f"job {job['id']}{' ' + job['name'] if job['name'] else ''}: {job['state']}", bold=True)
        for label, text in lines:
            if text:
                click.echo(f"  {label:<12} {text}")


def print_logs(logs: Sequence[LogView], *, labelled: bool) -> None:
    run = None
    for log in logs:
        if log["run"] != run:
            note(f"run {(run := log['run'])}")
        label = click.style(f"{log['host']} {log['file'].removesuffix('.log')} | ", dim=True) * labelled
        click.echo("".join(f"{label}{line}\n" for line in log["text"].splitlines()), nl=False)
    if not logs:
        note("the job has logged nothing yet")


def _remark(host: HostView) -> str:
    remarks = [f"GPU {found['gpu']} is in use by {found['user']}" for found in host["strangers"]]
    if host["gpus"] and not host["real_gpus"]:
        remarks.append("no GPUs: ranks run on the CPU")
    return str(host["problem"] or "; ".join(remarks))


def _memory(holder: HostView | SeatView) -> str:
    return format_size(holder["memory_gb"] * (1 << 30))


def _step(job: JobView) -> str | None:
    if job["steps"]:
        return f"{job['step'] or 0}/{job['steps']}"
    return str(job["step"]) if job["step"] else None


def _command(job: JobView) -> str:
    return _harmless(shlex.join(job["command"]))


def _harmless(text: str) -> str:
    """Other people's text must not steer this terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
