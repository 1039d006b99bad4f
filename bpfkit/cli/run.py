"""`run`: all the steps of an experiment in one command."""

from typing import Any

import click

from bpfkit.cli import summary
from bpfkit.cli.job_options import condition_options, job_options, split_flags
from bpfkit.cli.output import dry_run_option
from bpfkit.cli.target import Target, interface_option, on_hosts
from bpfkit.cli.terminal import Terminal


@click.command()
@on_hosts
@interface_option
@dry_run_option
@condition_options
@job_options
def run(target: Target, as_json: bool, dry_run: bool, **flags: Any) -> int:
    """Set the conditions, run a job, undo them, collect and report.

    With no hosts it runs on this machine, and with no command it runs the sample training job.
    """
    from bpfkit.runs.lifecycle import follow_and_collect
    from bpfkit.runs.start import Start

    overrides, options = split_flags(flags)
    project, terminal = target.project(overrides), Terminal(logs_to_stderr=as_json)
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
