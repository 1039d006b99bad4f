"""`sweep`: one run for each combination of values, then a table and figures."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import batch
from bpfkit.cli.batch import sbatch_option
from bpfkit.cli.job_options import job_flags, job_flags_without, split_flags
from bpfkit.cli.output import dry_run_option, note, print_json, print_labelled, print_table, shown_path
from bpfkit.cli.report import STDOUT, baseline_option
from bpfkit.cli.target import Target, emulate_option, interface_option, on_hosts, options
from bpfkit.cli.terminal import Terminal
from bpfkit.common.format import counted
from bpfkit.config.axes import all_axes
from bpfkit.errors import InputError
from bpfkit.storage import write_atomically

if TYPE_CHECKING:
    from bpfkit.config.project import Project
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.runs.start import StartOptions
    from bpfkit.runs.submission import Submission
    from bpfkit.sweeps.results import Results
    from bpfkit.sweeps.runner import Runner, SweepPlan


axis_options = options(
    *(
        click.option(
            axis.flag, axis.parameter, multiple=True, metavar=axis.metavar, help=f"Axis: {axis.help}"
        )
        for axis in all_axes()
    )
)
sweep_options = options(
    click.option("--repeats", metavar="N", help="Runs per point.  [default: 1]"),
    click.option("--seed-arg", metavar="NAME", help="The job's argument for its seed. Repeat K gets K."),
    click.option("--seed", metavar="N", help="For the order of the runs.  [default: 0]"),
    click.option("--retries", metavar="N", help="Further tries after a run fails.  [default: 1]"),
    click.option("--patience", metavar="TIME", help="How long to wait for hosts, or quiet.  [default: 30m]"),
    click.option("--redo", is_flag=True, help="Run the failed and invalid points again."),
    click.option(
        "--rerun",
        multiple=True,
        metavar="AXIS=LEVEL",
        help="Run these points with the new code, and keep the others.",
    ),
    click.option("--from", "artifact", type=Path, metavar="FOLDER", help="Run an exported sweep again."),
    job_flags("limiter", "spare_ports", "sites", "gpus"),
)


@click.command()
@on_hosts
@emulate_option
@interface_option
@dry_run_option
@axis_options
@sweep_options
@baseline_option
@sbatch_option
@job_flags_without(*(axis.parameter for axis in all_axes()))
def sweep(
    target: Target,
    as_json: bool,
    dry_run: bool,
    redo: bool,
    rerun: tuple[str, ...],
    artifact: Path | None,
    baseline: tuple[str, ...],
    sbatch: str | None,
    **flags: Any,
) -> int:
    """Run a job at each combination of values, and draw the figures.

    \b
        bpfkit sweep --bandwidth 1,10,unlimited --repeats 3 --steps 60 -- python train.py

    The same command resumes a sweep, and one with more values or repeats runs only what is new.
    """
    from msgspec.structs import replace

    from bpfkit.artifacts.replay import Replay
    from bpfkit.config.sweep import as_overrides
    from bpfkit.outages import patience
    from bpfkit.remote.allocation import open_cluster
    from bpfkit.report.sweep.baseline import check_baseline
    from bpfkit.report.sweep.figure_settings import check_before_sweep
    from bpfkit.runs.batch import ANY_HOSTS
    from bpfkit.runs.submission import Submission
    from bpfkit.sweeps import grid
    from bpfkit.sweeps.runner import Runner
    from bpfkit.sweeps.starter import read_inputs

    settings, start_options = split_flags(flags)
    overrides = as_overrides(settings)
    submission = None if sbatch is None else Submission.enclosing()
    if artifact and sbatch is not None:
        raise InputError(
            "--from does not take --sbatch; give the command inside an allocation, as under salloc"
        )
    project = target.project(overrides) if sbatch is None else batch.project_of(target, overrides, submission)
    click.get_current_context().with_resource(patience(project.sweep.patience_s))
    if sbatch is not None:
        if submission:
            return _in_batch_job(
                submission, target._replace(hosts=None), project, start_options, baseline, rerun, redo=redo
            )
        grid.axes_of(project.sweep)  # so that a mistake shows now, and not after the wait
        project = replace(project, sweep=project.sweep.with_traces())
        check_before_sweep(project, project.runs_dir / project.sweep.name if project.sweep.name else None)
        inputs = read_inputs(project, ANY_HOSTS, start_options)
        batch.submit(
            "sweep", sbatch, project, inputs, force=start_options.force, dry_run=dry_run, as_json=as_json
        )
        return 0
    if artifact:
        replay = Replay(artifact, project, overrides)
        project, inventory, origin = replay.on(target.inventory(replay.place), Terminal())
    else:
        inventory, origin = target.inventory(project), None
    with open_cluster(inventory, project, note) as cluster:
        runner = Runner(cluster, project, start_options, Terminal(), redo=redo, rerun=rerun, origin=origin)
        check_baseline(baseline, project.sweep.axes, runner.folder)
        check_before_sweep(project, runner.folder)
        if dry_run:
            _print_dry_run(runner.dry_run(), as_json=as_json)
            return 0
        results = runner.go()
    return _conclude(runner, results, baseline, as_json=as_json)


def _in_batch_job(
    submission: "Submission",
    target: Target,
    project: "Project",
    options: "StartOptions",
    baseline: tuple[str, ...],
    rerun: tuple[str, ...],
    *,
    redo: bool,
) -> int:
    """After a requeue, the sweep must go on in its folder, and must not redo its points a second time."""
    from msgspec.structs import replace

    from bpfkit.report.sweep.baseline import check_baseline
    from bpfkit.report.sweep.figure_settings import check_before_sweep
    from bpfkit.sweeps.requeue import requeued_if_cut_short
    from bpfkit.sweeps.runner import Runner

    if begun := submission.target:
        project = replace(project, sweep=replace(project.sweep, name=begun.name))
    with target.cluster(project) as cluster:
        runner = Runner(
            cluster,
            project,
            submission.as_submitted(options),
            Terminal(),
            redo=redo and not begun,
            rerun=rerun,
        )
        check_baseline(baseline, project.sweep.axes, runner.folder)
        check_before_sweep(project, runner.folder)
        submission.set_target(runner.folder.name)
        with requeued_if_cut_short(runner):
            code = _conclude(runner, runner.go(), baseline, as_json=False)
    submission.drop_copies()
    return code


def _conclude(runner: "Runner", results: "Results", baseline: tuple[str, ...], *, as_json: bool) -> int:
    from bpfkit.report.sweep.figure_settings import check_after_sweep
    from bpfkit.report.sweep.report import SweepReport

    project = runner.starter.project
    report = SweepReport(results, baseline=baseline, figures=project.figures)
    report.write()
    if not as_json:
        click.echo()
    _print_report(report, as_json=as_json)
    try:
        check_after_sweep(project, [results])
    except InputError as error:  # of a metric that the job never logged, which must not cost the report
        note(f"note: {error}")
    failed = results.failed(runner.trials)
    if failed:
        which = "it" if failed == 1 else "them"
        skipped = f", and {len(runner.skipped)} more were skipped" if runner.skipped else ""
        note(f"{failed} of {counted(len(runner.trials), 'run')} failed{skipped}; --redo tries {which} again")
    if untidy := results.after_tasks_failed():
        note(f"the `after:` tasks failed for {untidy} of {counted(len(results.runs), 'run')}")
    return int(bool(failed or runner.skipped or untidy))


def print_stored(folder: Path, *, as_json: bool) -> None:
    from bpfkit.report.sweep.finding import find_sweeps

    if report := find_sweeps([folder], None):
        report_on_sweep(report, as_json=as_json)


def report_on_sweep(
    report: "SweepReport",
    *,
    html: Path | None = None,
    csv: Path | None = None,
    latex: Path | None = None,
    as_json: bool,
) -> None:
    """Do `bpfkit report` for a sweep. With no file to write, it redraws those in the sweep's folder."""
    redraws = not (html or csv or latex)
    if redraws:
        report.write()
    if STDOUT not in (csv, latex):
        _print_report(report, as_json=as_json, with_files=redraws)
    for path, text in ((csv, report.to_csv), (latex, report.to_latex)):
        if path == STDOUT:
            click.echo(text(), nl=False)
        elif path:
            write_atomically(path, text())
            note(f"wrote {path}")
    if html:
        report.write_html(html)
        note(f"wrote {html}")


def _print_dry_run(plan: "SweepPlan", *, as_json: bool) -> None:
    from bpfkit.sweeps import grid

    folder, trials, left = plan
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
    runs_left = f"{len(left)} of {counted(len(trials), 'run')}"
    note(f"{runs_left} would be made, in this order, into {shown_path(folder)}")


def _print_report(report: "SweepReport", *, as_json: bool, with_files: bool = True) -> None:
    for name in report.unused_settings:
        note(f"note: figures.sweeps has entries for {name!r}, and no sweep of that name has begun")
    if as_json:
        print_json(report.to_dict())
        return
    click.echo(report.text())
    if with_files:
        click.echo()
        _print_files(report)


def _print_files(report: "SweepReport") -> None:
    figures = [f"{shown_path(path)} and .pdf" for path in report.leading_figures if path.suffix == ".png"]
    if others := sum(path.suffix == ".png" for path in report.figures) - len(figures):
        figures.append(f"and {others} more")
    lines = [
        ("table", shown_path(report.csv)),
        ("sensitivity", shown_path(report.sensitivity) if report.sensitivity else None),
        ("page", shown_path(report.page)),
        ("figures", "\n".join(figures)),
    ]
    print_labelled(lines)
