"""`bpfkit queue`: share the hosts through a queue."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.job_options import job_flags
from bpfkit.cli.output import dry_run_option, json_option, note, print_json, print_labelled, print_table
from bpfkit.cli.target import Command, Target, on_hosts, options, parse_seconds
from bpfkit.common.format import counted, format_duration, format_size
from bpfkit.common.job_settings import SETTINGS
from bpfkit.errors import InputError
from bpfkit.report.sched import queue_tables

if TYPE_CHECKING:
    from bpfkit.sched.queue.client import Client
    from bpfkit.sched.queue.messages import HostView, JobView, LogsPart, LogView

folder_option = click.option(
    "--dir",
    "folder",
    type=Path,
    metavar="DIR",
    help="The queue's folder.  [default: $BPFKIT_QUEUE, or ~/.local/state/bpfkit/queue]",
)
as_client = options(folder_option, json_option)


def _parse_gigabytes(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    from bpfkit.common.parse import parse_size
    from bpfkit.config.value import Value

    return None if text is None else Value(text, option.opts[-1]).parse(parse_size) / (1 << 30)


def _time_option(flag: str, help: str, default: str | None = None) -> Callable[[Command], Command]:
    name = f"{flag.removeprefix('--')}_s"
    return click.option(
        flag, name, default=default, show_default=True, callback=parse_seconds, metavar="TIME", help=help
    )


def _client(folder: Path | None) -> Client:
    from bpfkit.sched.queue.client import Client

    return Client(folder)


def _host_names(patterns: tuple[str, ...]) -> list[str]:
    from bpfkit.config.ranges import expand

    return list(dict.fromkeys(name for pattern in patterns for name in expand(pattern)))


@click.group()
def queue() -> None:
    """Share the hosts through a queue that runs the simulator's policies.

    \b
      bpfkit queue serve -i hosts.yml --policy las
      bpfkit queue submit --gpus 4 -- python train.py
      bpfkit queue ls
    """


@queue.command()
@on_hosts
@folder_option
@click.option("--group", metavar="GROUP", help="Let this group's members run jobs AS YOU on the hosts.")
@click.option(
    "--policy", default="fifo", metavar="NAME", help="As in `sim`: fifo (default), las, FILE.py:Class..."
)
@click.option("--allocation", default="fair", metavar="NAME", help="fair (default), greedy, tune or opt.")
@click.option("--admission", default="all", metavar="NAME", help="all (default), or load[:LIMIT].")
@click.option("--placement", metavar="NAME", help="consolidated (default), first-fit or scattered.")
@click.option("--backfill/--no-backfill", default=None, help="Whether jobs may pass one that does not fit.")
@_time_option("--round", "Jobs are preempted only this often.", "60s")
@_time_option("--lease", "A job ends when it has not heard from the server for this long.", "5m")
@_time_option("--patience", "How long the queue waits for a preempted job to stop.", "5m")
@click.option(
    "--sensitivity", type=Path, multiple=True, metavar="FILE", help="Models, as `sweep` measures them."
)
@click.option("--slots", type=click.IntRange(1, 4096), metavar="N", help="For hosts with no bpfkit_slots.")
@click.option("--runtime", metavar="NAME", help="docker, podman, apptainer or process.")
@click.option("--image", metavar="IMAGE", help="For jobs that name none.")
@dry_run_option
def serve(
    target: Target,
    as_json: bool,
    folder: Path | None,
    group: str | None,
    lease_s: float,
    patience_s: float,
    sensitivity: tuple[Path, ...],
    slots: int | None,
    runtime: str | None,
    image: str | None,
    dry_run: bool,
    **rules: Any,
) -> None:
    """Run the queue, until Ctrl-C. All jobs run as the account that serves."""
    import logging

    from bpfkit.sched.queue.pool import Directory
    from bpfkit.sched.queue.server import QueueServer, ServerSetup
    from bpfkit.sched.rules import make_rules

    project = target.project({"runtime": runtime, "image": image})
    setup = ServerSetup(
        Directory(project, target.inventories, target.hosts, target.limit, slots),
        make_rules("live", **rules),
        sensitivity=sensitivity,
        lease_s=lease_s,
        patience_s=patience_s,
        group=group,
    )
    if dry_run:
        if as_json:
            print_json({"hosts": setup.preview_hosts()})
        else:
            _print_hosts(setup.preview_hosts())
        return

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("bpfkit").setLevel(logging.INFO)
    server = QueueServer(folder, setup)
    try:
        if as_json:
            print_json({"dir": str(server.path), "socket": str(server.socket_path), "hosts": server.hosts()})
        else:
            _print_hosts(server.hosts())
        note(f"serving the queue in {server.path}, under {rules['policy']} and {rules['allocation']}")
        server.run()
    except KeyboardInterrupt:
        if server.has_running_jobs():
            note(f"running jobs end in {format_duration(lease_s)} unless the queue is served again")
        sys.stdout.flush()
        os._exit(0)  # the threads may be anywhere, and the next server takes over from there


@queue.command()
@as_client
@click.option("--gpus", type=click.IntRange(1, 1 << 20), default=1, metavar="N", help="In all.  [default: 1]")
@click.option(
    "--cpus-per-gpu", type=click.FloatRange(0.01, 1e5), metavar="N", help="In place of the queue's choice."
)
@click.option("--memory-per-gpu", callback=_parse_gigabytes, metavar="SIZE", help="Likewise.")
@click.option("--model", metavar="NAME", help="Tells `tune` what cores and memory do for this job.")
@_time_option("--duration", "Your estimate, for policies that need one. It is no limit.")
@click.option("--restartable", is_flag=True, help="It may be preempted even if it must then start again.")
@click.option(
    "--priority", type=click.IntRange(-1000, 1000), default=0, metavar="N", help="Higher goes first."
)
@job_flags("workdir", *(setting.key for setting in SETTINGS if setting.is_queued and setting.help))
@click.option("--interface", metavar="NAME", help="The network to use.")
@click.option("--install", is_flag=True, help="Install requirements.txt. An `install:` always runs.")
@click.option("-c", "--config", type=Path, metavar="FILE", help="In place of ./bpfkit.yml.")
@dry_run_option
@job_flags("command")
def submit(
    folder: Path | None,
    as_json: bool,
    config: Path | None,
    dry_run: bool,
    cpus_per_gpu: float | None,
    memory_per_gpu: float | None,
    model: str | None,
    **flags: Any,
) -> None:
    """Put a job in the queue, with its code as it is now."""
    from bpfkit.config.project import load_project
    from bpfkit.sched.queue.client import pack

    wishes = {key: flags.pop(key) for key in ("gpus", "duration_s", "restartable", "priority", "install")}
    client = _client(folder)
    parcel = pack(
        load_project(config, flags),
        client.folder,
        cores_per_gpu=cpus_per_gpu,
        memory_gb_per_gpu=memory_per_gpu,
        model=model and model.lower(),
        **wishes,
    )
    for text in parcel.notes:
        note(text)
    job = client.submit(parcel, dry_run=dry_run)
    if as_json:
        print_json({**job, "jobs": [job]})
        return
    line = "the queue would take this job" if dry_run else f"submitted job {job['id']}"
    if parcel.contents:
        total_bytes = sum(size for _, size in parcel.contents)
        line += f", with {counted(len(parcel.contents), 'file')} of code ({format_size(total_bytes)})"
    click.echo(line)


@queue.command()
@as_client
@click.option(
    "-a", "--all", "everything", is_flag=True, help="Not only the last 50 of the jobs that have ended."
)
@click.argument("ids", nargs=-1, type=click.IntRange(0, 1 << 61), metavar="[JOB]...")
def ls(folder: Path | None, as_json: bool, everything: bool, ids: tuple[int, ...]) -> None:
    """List the jobs and the hosts, or show some jobs in full."""
    listed = _client(folder).ls(ids, everything=everything)
    if as_json:
        print_json(listed)
    elif ids:
        for job in listed["jobs"]:
            click.secho(queue_tables.job_title(job), bold=True)
            print_labelled(queue_tables.job_facts(job), indent=2)
    else:
        _print_hosts(listed["hosts"])
        click.echo()
        _print_jobs(listed["jobs"])
    if listed["fault"]:
        note(f"no job can start, as the policy failed: {listed['fault']}")


@queue.command()
@as_client
@dry_run_option
@click.argument("ids", nargs=-1, required=True, type=click.IntRange(0, 1 << 61), metavar="JOB...")
def cancel(folder: Path | None, as_json: bool, dry_run: bool, ids: tuple[int, ...]) -> None:
    """Take jobs out of the queue, and stop them if they run."""
    reply = _client(folder).cancel(ids, dry_run=dry_run)
    if as_json:
        print_json(reply)
        return
    for job in reply["jobs"]:
        click.echo(queue_tables.after_cancelling(job, dry_run=dry_run))


@queue.command()
@as_client
@click.argument("ids", nargs=-1, type=click.IntRange(0, 1 << 61), metavar="[JOB]...")
def wait(folder: Path | None, as_json: bool, ids: tuple[int, ...]) -> int:
    """Wait for jobs to end, by default all. Exits as the first that did not finish."""
    jobs = _client(folder).wait(ids, note)
    if as_json:
        print_json({"jobs": jobs})
    else:
        _print_jobs(jobs)
    for job in jobs:
        if job["state"] != "finished":
            return job["exit_code"] or 1
    return 0


@queue.command()
@as_client
@click.option("--rank", type=click.IntRange(0, 1 << 20), metavar="R", help="Only this rank's.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job has ended.")
@click.argument("job", type=click.IntRange(0, 1 << 61))
def logs(folder: Path | None, as_json: bool, rank: int | None, follow: bool, job: int) -> None:
    """Print what a job has logged, in all its runs."""
    from bpfkit.cli.log_output import json_logs

    pieces = _without_notes(_client(folder).logs(job, rank, follow=follow))
    with suppress(BrokenPipeError):  # as under `| head`
        if not as_json:
            _print_logs(pieces, labelled=rank is None)
            return
        with json_logs() as output:
            for piece in pieces:
                output.add({"run": piece["run"], "host": piece["host"], "file": piece["file"]}, piece["text"])


@queue.command()
@as_client
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def history(folder: Path | None, as_json: bool, file: Path) -> None:
    """Save the jobs that have ended as a trace for `bpfkit sim`."""
    from bpfkit.sched.job_trace import write_trace

    if file.suffix.lower() != ".csv":
        raise InputError(f"{file}: the trace is a CSV, so give a name that ends in .csv")
    trace = _client(folder).history()
    write_trace(file, trace.jobs)
    for why, count in trace.skipped.items():
        note(f"left out {count} {why}")
    for text in trace.notes:
        note(text)
    if as_json:
        print_json({"path": str(file), "jobs": [job._asdict() for job in trace.jobs]})
    else:
        saved = counted(len(trace.jobs), "job")
        click.echo(f"saved {saved}; replay with `bpfkit sim --rules live --trace {file}`")


@queue.command()
@as_client
@dry_run_option
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
def join(folder: Path | None, as_json: bool, dry_run: bool, hosts: tuple[str, ...]) -> None:
    """Put hosts into service. A new one must be in the server's inventory."""
    names = _host_names(hosts)
    reply = _client(folder).join(names, dry_run=dry_run)
    if as_json:
        print_json(reply)
    elif dry_run:
        click.echo(f"{', '.join(names)} would join")
    else:
        _print_hosts(reply["hosts"])


@queue.command()
@as_client
@click.option("--now", is_flag=True, help="Also preempt the jobs there that can be preempted.")
@dry_run_option
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
def drain(folder: Path | None, as_json: bool, now: bool, dry_run: bool, hosts: tuple[str, ...]) -> None:
    """Start no more jobs on these hosts."""
    names = _host_names(hosts)
    reply = _client(folder).drain(names, now=now, dry_run=dry_run)
    if as_json:
        print_json(reply)
    elif dry_run:
        click.echo(f"{', '.join(names)} would be drained")
    else:
        _print_hosts(reply["hosts"])


def _print_hosts(hosts: Sequence[HostView]) -> None:
    print_table(queue_tables.HOST_HEADINGS, map(queue_tables.host_row, hosts))


def _print_jobs(jobs: Sequence[JobView]) -> None:
    if jobs:
        print_table(queue_tables.JOB_HEADINGS, map(queue_tables.job_row, jobs))
    else:
        click.echo("no jobs")


def _without_notes(parts: Iterable[LogsPart]) -> Iterator[LogView]:
    for part in parts:
        if "note" in part:
            note(part["note"])
        else:
            yield part["piece"]


def _print_logs(pieces: Iterable[LogView], *, labelled: bool) -> None:
    from bpfkit.cli.log_output import printed_logs

    run = None
    for run, of_the_run in groupby(pieces, key=lambda piece: piece["run"]):
        note(f"run {run}")
        with printed_logs(labelled=labelled) as output:
            for piece in of_the_run:
                output.log(piece["host"], piece["file"], piece["text"])
    if run is None:
        note("the job has logged nothing yet")
