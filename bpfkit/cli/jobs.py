"""`start`, `status`, `logs`, `wait`, `stop` and `ls`."""

from contextlib import suppress
from typing import Any

import click

from bpfkit.cli import phrases, summary
from bpfkit.cli.conditions import conditions_beside, print_conditions
from bpfkit.cli.job_options import condition_options, job_options, split_flags
from bpfkit.cli.output import dry_run_option, note, print_json, print_table, shown_path
from bpfkit.cli.target import Target, interface_option, on_hosts, patience_option, run_argument
from bpfkit.cli.terminal import Terminal, print_replies
from bpfkit.common.defaults import SLURM_FOLDER
from bpfkit.common.format import printable
from bpfkit.errors import fold
from bpfkit.host.conditions.kinds import quantities
from bpfkit.protocol.jobs import Stopped
from bpfkit.records.run import Run
from bpfkit.ui.table import cell


@click.command()
@on_hosts
@interface_option
@patience_option
@dry_run_option
@condition_options
@job_options
@click.option(
    "--manual", is_flag=True, help="Prepare everything, and print each rank's command to run by hand."
)
def start(target: Target, as_json: bool, dry_run: bool, **flags: Any) -> None:
    """Start a job on all hosts, and leave it running."""
    from bpfkit.runs.manual import rank_commands
    from bpfkit.runs.start import Start

    overrides, options = split_flags(flags)
    project = target.project(overrides)
    with target.cluster(project) as cluster:
        starting = Start(cluster, project, options, Terminal())
        if dry_run:
            summary.print_dry_run(starting, as_json=as_json)
            return
        run = starting.go()
        ranks = rank_commands(cluster, run) if options.manual else []
    summary.print_start(run)
    if as_json:
        started = {"run": run.id, "path": str(run.path), "slurm_job": run.slurm_job}
        print_json({**started, "ranks": ranks} if ranks else started)
    elif ranks:
        for rank in ranks:
            click.echo(f"\n# rank {rank['rank']} on {rank['host']}\n{rank['command']}")
        note("\nEnd it with `bpfkit stop`.")
    else:
        note("Next: bpfkit status, logs -f, wait, collect or stop")


@click.command()
@on_hosts
@patience_option
@run_argument
def status(target: Target, name: str | None, as_json: bool) -> int:
    """Show how a run is doing, and the conditions in force."""
    from bpfkit.cli import submitted
    from bpfkit.records.hangs import find_hang
    from bpfkit.records.store import RunStore
    from bpfkit.runs import batch, follow, ownership

    project, submission = target.project(), target.submission(name)
    store = RunStore(project.runs_dir)
    run = submission.latest_run() if submission else store.find(name) if name else store.latest()
    job = submitted.job_of(submission, run)
    submitted.settle(target, run)
    if submission and job and (run is None or (submission.is_sweep and run.is_final)):
        return submitted.status_without_run(submission, job, as_json=as_json)
    cluster = target.cluster_of(run, project) if run and not target.names_hosts else target.cluster(project)
    with cluster:
        hosts = follow.status(cluster, run.id if run else None)
        absent = cluster.subset(host["host"] for host in hosts if host["state"] == "absent")
        other_owners = ownership.other_owners(run, absent.probe().ok) if run else {}
    if run:
        hosts = [follow.as_recorded(host, run) for host in hosts]
    for line in fold((host, str(problem)) for host, problem in other_owners.items()):
        note(line)
    run_id = next((host["run"] for host in hosts if host["run"]), None)
    conditions = [(host["host"], held) for host in hosts for held in host["conditions"]]
    if run and not name and not target.names_hosts and not job:
        conditions += conditions_beside(target, project, cluster.names)
    hang = find_hang({host["host"]: host for host in hosts if host["state"] == "running"})
    if as_json:
        held = [{"host": name, **held} for name, held in conditions]
        print_json(
            {
                "run": run_id,
                "hosts": hosts,
                "conditions": held,
                "hang": str(hang) if hang else None,
                **submitted.slurm_keys(job),
            }
        )
    else:
        if job:
            click.echo(batch.describe(job))
        if submission:
            submitted.print_sweep_progress(submission)
        click.echo(f"run {run_id}" if run_id else "no run")
        rows = ([h["host"], h["state"], h["exit_code"], h["step"], phrases.state(h)] for h in hosts)
        print_table(["HOST", "STATE", "EXIT CODE", "STEP", ""], rows)
        if hang:
            click.echo("\n  ".join([f"\nthe job may hang; {hang}", *hang.stacks()]))
        print_conditions(conditions)
        if run and run.result and not other_owners and all(host["state"] == "absent" for host in hosts):
            note(
                f"The run has ended, and was cleaned from the hosts. Its files are in {shown_path(run.path)}"
            )
    return int(any(host["state"] == "unknown" for host in hosts))


@click.command()
@on_hosts
@patience_option
@run_argument
@click.option("-f", "--follow", "keep_on", is_flag=True, help="Keep printing until the job ends.")
@click.option("--rank", type=click.IntRange(0), metavar="R", help="Only this rank's log.")
def logs(target: Target, name: str | None, keep_on: bool, rank: int | None, as_json: bool) -> None:
    """Print a run's logs."""
    from bpfkit.cli.log_output import json_logs, printed_logs
    from bpfkit.cli.submitted import read_batch_log
    from bpfkit.runs.logs import read_logs

    submission = target.submission(name)
    if submission and submission.is_sweep and rank is not None:
        submission = None  # the rank is one of its latest run
    run_id = submission.id if submission else target.run(name)[0].id
    is_labelled = rank is None and not (submission and submission.is_sweep)
    output = json_logs(run=run_id) if as_json else printed_logs(labelled=is_labelled)
    with suppress(BrokenPipeError), output as listener:  # the pipe breaks under `| head`
        if submission:
            read_batch_log(submission, listener, keep_on=keep_on)
            if submission.is_sweep or not (begun := submission.latest_run()) or not begun.has_started:
                return
        run, cluster = target.run(name)
        with cluster:
            read_logs(cluster, run, listener, rank, keep_on)


@click.command()
@on_hosts
@patience_option
@run_argument
def wait(target: Target, name: str | None, as_json: bool) -> int:
    """Wait for a run to end. If a rank fails, stop the others.

    Ctrl-C ends the waiting, not the job.
    """
    from bpfkit.cli import submitted
    from bpfkit.runs.lifecycle import wait_for

    if submission := target.submission(name):
        run = submitted.wait_for_end(target, submission)
        if submission.is_sweep:
            from bpfkit.cli.sweep import print_stored

            print_stored(run.path.parent, as_json=as_json)
            return 0
    else:
        run, cluster = target.run(name, as_a_whole=True)
        with cluster:
            wait_for(cluster, run, Terminal())
    summary.print_outcome(run, as_json=as_json)
    summary.print_failure(run)
    return run.exit_code


@click.command()
@on_hosts
@patience_option
@dry_run_option
@run_argument
@click.option("--now", is_flag=True, help="Give the job a second to end, not half a minute.")
def stop(target: Target, name: str | None, now: bool, dry_run: bool, as_json: bool) -> int:
    """Stop a run, and undo the conditions that it set."""
    from bpfkit.cli import submitted
    from bpfkit.runs import follow
    from bpfkit.runs.lifecycle import record_uncollected

    if submission := target.submission(name):
        return submitted.stop(target, submission, dry_run=dry_run, as_json=as_json)
    run, cluster = target.run(name, as_a_whole=True)
    with cluster:
        stopped = follow.stop(cluster, run, now=now, dry_run=dry_run)
        if not dry_run:
            record_uncollected(cluster.subset(stopped.ok), run, Terminal())

    def describe(host: Stopped) -> str:
        return f"stopped run {run.id}" if host["changed"] else f"run {run.id} was not running"

    return print_replies(stopped, describe, as_json=as_json, dry_run=dry_run, run=run.id)


@click.command()
@on_hosts
@click.option("-n", "--last", type=click.IntRange(1), metavar="N", help="Only the latest N.")
def ls(target: Target, last: int | None, as_json: bool) -> None:
    """List past runs."""
    from bpfkit.records.store import RunStore

    runs_dir = target.project().runs_dir
    runs = list(RunStore(runs_dir).single_runs(last, on_damage=note))
    batch_jobs = []
    if (runs_dir / SLURM_FOLDER).is_dir():  # most have none, and `ls` should not load all that it takes
        from bpfkit.cli import submitted

        batch_jobs = submitted.catch_up(target, runs, as_json=as_json)
    if as_json:
        print_json({"runs": [run.row() for run in runs], "submitted": batch_jobs})
    elif runs:
        header = ["RUN", "STATE", "HOSTS", "CONDITIONS", "STEP MS", "SAMPLES/S", "VALID", "JOB"]
        print_table(header, map(_cells, runs))
    else:
        note(f"There is no run in {shown_path(runs_dir)} yet.")


def _cells(run: Run) -> list[object]:
    row = run.row()
    amounts = ", ".join(q.unit.format(row[q.field]) for q in quantities() if row[q.field])
    remarks = [key for key in ("emulated", "sites", "unequal") if row[key]]
    conditions = f"{amounts} ({', '.join(remarks)})".lstrip() if remarks else amounts or None
    figures = [
        "withheld" if key in run.withheld else cell(figure, "{:.1f}".format)
        for key, figure in (("step_ms", run.step_time_ms), ("samples_per_s", row["samples_per_s"]))
    ]
    valid = {True: "yes", False: "NO"}.get(row["valid"])
    job = printable(" ".join((row["name"] or row["command"]).split())[:60])
    return [row["run"], row["state"], row["hosts"], conditions, *figures, valid, job]
