"""`run`: all the steps of an experiment in one command."""

from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import batch, summary
from bpfkit.cli.batch import sbatch_option
from bpfkit.cli.job_options import condition_options, job_options, split_flags
from bpfkit.cli.output import dry_run_option
from bpfkit.cli.target import Target, emulate_option, interface_option, on_hosts, patience_option
from bpfkit.cli.terminal import Terminal

if TYPE_CHECKING:
    from bpfkit.config.project import Project
    from bpfkit.runs.start import StartOptions


@click.command()
@on_hosts
@emulate_option
@interface_option
@patience_option
@dry_run_option
@condition_options
@sbatch_option
@job_options
def run(target: Target, as_json: bool, dry_run: bool, sbatch: str | None, **flags: Any) -> int:
    """Set the conditions, run a job, undo them, collect and report.

    With no hosts it runs in your Slurm allocation, or else on this machine. With no command it runs the
    sample training job.
    """
    from bpfkit.runs.batch import ANY_HOSTS
    from bpfkit.runs.inputs import JobInputs
    from bpfkit.runs.submission import Submission

    overrides, options = split_flags(flags)
    if sbatch is None:
        return _run(target, target.project(overrides), options, dry_run=dry_run, as_json=as_json)
    submission = Submission.enclosing()
    project = batch.project_of(target, overrides, submission)
    if submission:
        code = _run(target._replace(hosts=None), project, submission.begin_run(options))
        submission.drop_copies()
        return code
    inputs = JobInputs(project, ANY_HOSTS, install=options.install)
    batch.submit("run", sbatch, project, inputs, force=options.force, dry_run=dry_run, as_json=as_json)
    return 0


def _run(
    target: Target,
    project: "Project",
    options: "StartOptions",
    *,
    dry_run: bool = False,
    as_json: bool = False,
) -> int:
    from bpfkit.runs.lifecycle import follow_and_collect
    from bpfkit.runs.start import Start

    terminal = Terminal(logs_to_stderr=as_json)
    with target.cluster(project) as cluster:
        start = Start(cluster, project, options, terminal)
        if dry_run:
            summary.print_dry_run(start, as_json=as_json)
            return 0
        started = start.go()
        summary.print_start(started)
        analysis = follow_and_collect(cluster, started, terminal, show_log=True)
    summary.print_outcome(started, as_json=as_json)
    if analysis and not as_json:
        from bpfkit.report.run.text import print_summary

        click.echo()
        print_summary(analysis)
    summary.print_failure(started)
    return started.exit_code
