"""`sweep`: one run for each combination of values, then a table and figures."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.job_options import job_options, split_flags
from bpfkit.cli.output import dry_run_option, note, print_json, print_table
from bpfkit.cli.summary import shown_path
from bpfkit.cli.target import Target, on_hosts, options
from bpfkit.cli.terminal import Terminal

if TYPE_CHECKING:
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.runner import Rehearsal


def _axis(flag: str, help: str, name: str | None = None, metavar: str = "A,B") -> Any:
    return click.option(flag, *filter(None, [name]), multiple=True, metavar=metavar, help=help)


axis_options = options(
    _axis("--bandwidth", "Axis: rates per host (bare is Gbit/s), or unlimited."),
    _axis("--gpu-clock", "Axis: MHz, or default."),
    _axis("--gpu-power", "Axis: watts, or default."),
    _axis("--num-hosts", "Axis: how many of the hosts, from the first."),
    _axis("--gpus-per-host", "Axis: how many GPUs; on hosts with none, ranks."),
    _axis("--cpus-per-gpu", "Axis: cores."),
    _axis("--memory-per-gpu", "Axis: sizes such as 32G."),
    _axis("--arg", "Axis: an argument of the job, or {NAME} in its command.", "args", "NAME=A,B"),
    _axis("--var", "Axis: an environment variable of the job.", "variables", "NAME=A,B"),
)
sweep_options = options(
    click.option("--repeats", metavar="N", help="Runs per point.  [default: 1]"),
    click.option("--seed", metavar="N", help="For the order of the runs.  [default: 0]"),
    click.option("--timeout", metavar="TIME", help="The time limit of one run.  [default: 1h]"),
    click.option("--retries", metavar="N", help="Further tries after a run fails.  [default: 1]"),
    click.option("--patience", metavar="TIME", help="Wait this long for lost or busy hosts.  [default: 30m]"),
    click.option("--redo", is_flag=True, help="Run the failed and invalid points again."),
    click.option("--limiter", metavar="tc|mlnx|ip", help="What enforces the bandwidth.  [default: tc]"),
    click.option("--gpus", metavar="LIST", help="The GPUs that the sweep may use, such as 4-7."),
)


@click.command()
@on_hosts
@dry_run_option
@axis_options
@sweep_options
@job_options
def sweep(target: Target, as_json: bool, dry_run: bool, redo: bool, **flags: Any) -> int:
    """Run a job at each combination of values, and draw the figures.

    \b
        bpfkit sweep --bandwidth 1,10,unlimited --repeats 3 --steps 60 -- python train.py

    The same command resumes a sweep, and one with more values or repeats runs only what is new.
    """
    from bpfkit.config.sweep import as_overrides
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.runner import Runner

    settings, start_options = split_flags(flags)
    project = target.project(as_overrides(settings))
    with target.cluster(project) as cluster:
        runner = Runner(cluster, project, start_options, Terminal(), redo=redo)
        if dry_run:
            _print_rehearsal(runner.rehearse(), as_json=as_json)
            return 0
        results = runner.go()
    report = SweepReport(results)
    report.write()
    if not as_json:
        click.echo()
    _print_report(report, as_json=as_json)
    failed = results.failed(runner.trials)
    if failed:
        note(f"{failed} of {len(runner.trials)} runs failed; --redo tries them again")
    if untidy := results.after_tasks_failed():
        note(f"the `after:` tasks failed for {untidy} of {len(results.runs)} runs")
    return int(bool(failed or untidy))


def report_on_sweep(name: str | None, *, html: Path | None, csv: Path | None, as_json: bool) -> bool:
    """`bpfkit report`, if it names a sweep. With no file to write, it redraws those in the sweep's folder."""
    from bpfkit.report.sweep.report import find_sweep
    from bpfkit.storage import write_atomically

    report = find_sweep(name)
    if report is None:
        return False
    if not html and not csv:
        report.write()
    if csv == Path("-"):
        click.echo(report.to_csv(), nl=False)
    else:
        _print_report(report, as_json=as_json, with_files=not html and not csv)
    if csv and csv != Path("-"):
        write_atomically(csv, report.to_csv())
        note(f"wrote {csv}")
    if html:
        report.write_html(html)
        note(f"wrote {html}")
    return True


def _print_rehearsal(rehearsal: "Rehearsal", *, as_json: bool) -> None:
    from bpfkit.sweeps import grid

    folder, trials, left = rehearsal
    to_run = {trial.key for trial in left}
    if as_json:
        runs = [{**t.point, "repeat": t.repeat, "done": t.key not in to_run} for t in trials]
        print_json({"name": folder.name, "path": str(folder), "csv": None, "runs": runs})
        return
    print_table(
        [*map(grid.title, trials[0].point), "repeat", "state"],
        (
            [
                *(grid.amount(*pair) for pair in t.point.items()),
                t.repeat,
                "to run" if t.key in to_run else "done",
            ]
            for t in trials
        ),
    )
    note(f"{len(left)} of {len(trials)} runs would be made, in this order, into {shown_path(folder)}")


def _print_report(report: "SweepReport", *, as_json: bool, with_files: bool = True) -> None:
    if as_json:
        print_json(report.to_dict())
        return
    click.echo(report.text())
    if with_files:
        click.echo()
        _print_files(report)


def _print_files(report: "SweepReport") -> None:
    files = {
        "table": [report.csv],
        "sensitivity": [report.sensitivity] if report.sensitivity else [],
        "page": [report.page],
        "figures": [path for path in report.figures if path.suffix == ".png"],
    }
    for label, paths in files.items():
        for number, path in enumerate(paths):
            click.echo(f"{'' if number else label:<12}{shown_path(path)}{' and .pdf' * (label == 'figures')}")
