"""`status`, `logs`, `wait` and `stop` for a batch job, which may have no run yet, or many."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import click

from bpfkit.cli.output import note, note_error, print_json, shown_path
from bpfkit.cli.target import Target
from bpfkit.cli.terminal import Terminal
from bpfkit.common.excerpt import excerpt_of_file
from bpfkit.common.format import counted
from bpfkit.errors import BpfkitError, Problem
from bpfkit.outages import OutOfPatience
from bpfkit.runs import batch
from bpfkit.runs.lifecycle import record_if_cut_off
from bpfkit.runs.listener import Listener
from bpfkit.runs.submission import Submission, submissions
from bpfkit.slurm.jobs import FORGOTTEN, SlurmJob, look_up

if TYPE_CHECKING:
    from bpfkit.records.run import Run

_LAST_LINES = 12
_PIECE_BYTES = 1 << 18


class SlurmKeys(TypedDict):
    slurm_job: int | None
    slurm_state: str | None
    slurm_reason: str | None


def slurm_keys(job: SlurmJob | None) -> SlurmKeys:
    if job is None:
        return {"slurm_job": None, "slurm_state": None, "slurm_reason": None}
    return {"slurm_job": job.id, "slurm_state": job.state, "slurm_reason": job.reason}


def job_of(submission: Submission | None, run: "Run | None") -> SlurmJob | None:
    if submission:
        return submission.job()
    return look_up(run.slurm_job) if run and run.slurm_job else None


def settle(target: Target, run: "Run | None") -> None:
    if run and run.slurm_job and not run.is_final:
        with target.cluster_of(run, target.project()) as cluster:
            record_if_cut_off(cluster, run, Terminal())


def catch_up(target: Target, runs: "Sequence[Run]", *, as_json: bool) -> list[SlurmKeys]:
    """Bring the runs' records up to date with Slurm, and tell of the batch jobs that it still has."""
    active = []
    with suppress(Problem, OutOfPatience):  # the runs can be listed without Slurm
        for run in runs:
            settle(target, run)
        for submission in submissions(target.project().runs_dir):
            if not (job := submission.job()).is_over:
                active.append(slurm_keys(job))
                if not as_json:
                    name = submission.facts.name or submission.id
                    note(f"{submission.facts.kind} {name}: {batch.describe(job)}")
    return active


def print_sweep_progress(submission: Submission) -> None:
    from bpfkit.sweeps.journal import Journal, is_sweep

    if submission.is_sweep and submission.target and is_sweep(submission.target):
        done = counted(len(Journal.open(submission.target).history()), "run")
        click.echo(f"sweep {submission.target.name}: {done} made, in {shown_path(submission.target)}")


def status_without_run(submission: Submission, job: SlurmJob, *, as_json: bool) -> int:
    if as_json:
        run = None if submission.is_sweep else submission.id
        print_json({"run": run, "hosts": [], "conditions": [], "hang": None, **slurm_keys(job)})
    else:
        click.echo(batch.describe(job))
        print_sweep_progress(submission)
    if job.has_failed:
        note_error(_last_words(submission, job))
    return int(job.has_failed)


def wait_for_end(target: Target, submission: Submission) -> "Run":
    """Wait until Slurm is done with the job, and give its last run."""
    job = batch.wait_until(submission, lambda: False, Terminal())
    run = submission.latest_run()
    settle(target, run)
    if run is None or not run.result or (submission.is_sweep and job.state not in ("COMPLETED", FORGOTTEN)):
        raise BpfkitError(_last_words(submission, job))
    return run


def stop(target: Target, submission: Submission, *, dry_run: bool, as_json: bool) -> int:
    job = submission.job()
    if not job.is_over and not dry_run:
        batch.cancel(submission, Terminal())
    run = submission.latest_run()
    if not dry_run:
        settle(target, run)
    commands = [] if job.is_over else [f"scancel {job.id}"]
    if as_json:
        outcome = {"changed": not job.is_over, "commands": commands}
        hosts = [{"host": host["name"], **outcome} for host in run.hosts] if run else []
        print_json(
            {"run": run.id if run else None, "hosts": hosts, **outcome, **slurm_keys(submission.job())}
        )
    elif job.is_over:
        click.echo(f"Slurm job {job.id} was not running")
    else:
        click.echo(commands[0] if dry_run else f"cancelled Slurm job {job.id}")
    return 0


def read_batch_log(submission: Submission, listener: Listener, *, keep_on: bool) -> None:
    """Pass on what the batch job has printed. For a run, stop once its ranks have logs of their own."""
    log = _GrowingFile(submission.log, listener)

    def has_run() -> bool:
        run = None if submission.is_sweep else submission.latest_run()
        return run is not None and run.has_started

    def read_on() -> bool:
        if has_run():
            return True
        log.read_on()
        return False

    job = batch.wait_until(submission, read_on, Terminal()) if keep_on else submission.job()
    read_on()
    if not keep_on and job.waits:
        note(batch.describe(job))


class _GrowingFile:
    def __init__(self, path: Path, listener: Listener) -> None:
        self._path = path
        self._listener = listener
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read_on(self) -> None:
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                while piece := file.read(_PIECE_BYTES):
                    self._listener.log("slurm", self._path.name, self._decoder.decode(piece))
                self._offset = file.tell()


def _last_words(submission: Submission, job: SlurmJob) -> str:
    if submission.log.exists():
        lines = excerpt_of_file(str(submission.log), _LAST_LINES).splitlines()
        heading = f"{batch.describe(job)}. The last lines of {shown_path(submission.log)}:"
        return "\n".join([heading, *(f"  | {line}" for line in lines)])
    if job.has_failed:
        return f"{batch.describe(job)}, and it wrote no log. Do the compute hosts see {submission.runs_dir}?"
    return f"{batch.describe(job)}, before it had started"
