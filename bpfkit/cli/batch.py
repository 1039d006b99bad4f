"""--sbatch, and what the other commands do for a job that was submitted with it."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from bpfkit.cli.output import note, print_json, shown_path
from bpfkit.cli.target import Target
from bpfkit.cli.terminal import Terminal
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.config.project import Project
    from bpfkit.runs.inputs import JobInputs
    from bpfkit.runs.submission import Kind, Submission

sbatch_option = click.option(
    "--sbatch", metavar="'OPTIONS'", help="Submit it to Slurm with these options, such as '-N 2 -t 30'."
)


def project_of(target: Target, overrides: Mapping[str, object], submission: "Submission | None") -> "Project":
    """Read the project of a batch job, as it was submitted if this is that job. Slurm chooses the hosts."""
    from msgspec.structs import replace

    from bpfkit.config.inventory.allocation import SRUN

    if target.inventories or target.hosts not in (None, "slurm") or target.limit:
        raise InputError(
            "--sbatch: Slurm chooses the hosts, so leave out -i, -H and -l, and give sbatch -N or -w"
        )
    if target.connection not in (None, SRUN):
        raise InputError("--sbatch: a batch job reaches its hosts by srun, so leave out --connection")
    project = target.project(overrides, submission.saved_config if submission else None)
    return replace(project, hosts=None, limit=None, connection=SRUN)


def submit(
    kind: "Kind",
    options: str,
    project: "Project",
    inputs: "JobInputs",
    *,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    from bpfkit.config.commands import split_words
    from bpfkit.config.value import Value
    from bpfkit.remote.transports import transport_of
    from bpfkit.runs import batch
    from bpfkit.runs.submission import Submission
    from bpfkit.slurm.batch import check_options, try_out

    given = split_words(Value(options, "--sbatch")) if options.strip() else []
    check_options(given)
    transport_of(batch.ANY_HOSTS[0]).check_job_command(project.job.command)
    if not force:
        batch.refuse_conditions(project, swept=kind == "sweep")
    submission = Submission.planned(kind, project, inputs)
    words = batch.sbatch_options(submission, given)
    if dry_run:
        command, answer = shlex.join(["sbatch", *words]), try_out(words, batch.script_for(submission))
        if as_json:
            print_json({"run": None, "slurm_job": None, "commands": [command], "notes": [answer]})
        else:
            click.echo(command)
            note(answer)
        return
    batch.submit(submission, inputs, words, click.get_current_context().obj, Terminal())
    _print_submitted(submission, as_json=as_json)


def _print_submitted(submission: "Submission", *, as_json: bool) -> None:
    facts = submission.facts
    name = facts.name if submission.is_sweep else submission.id  # an unnamed sweep gets one from its hosts
    if as_json:
        path = str(submission.runs_dir / name) if name else None
        key = "name" if submission.is_sweep else "run"
        print_json({key: name, "path": path, "slurm_job": facts.slurm_job, "log": str(submission.log)})
        return
    click.echo(f"submitted {f'{facts.kind} {name}' if name else 'the sweep'} as Slurm job {facts.slurm_job}")
    note(f"You can log out. Its output goes to {shown_path(submission.log)}")
    note("Next: bpfkit status, logs -f, wait or stop")
