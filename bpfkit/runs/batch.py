"""Submits a command of ours as a batch job, and follows that job from the login host."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence

from bpfkit.common.defaults import ARGUMENTS_VARIABLE
from bpfkit.common.format import counted
from bpfkit.config.host import Host
from bpfkit.config.inventory.allocation import SRUN
from bpfkit.config.project import Project
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.health import try_sudo
from bpfkit.protocol.hosts import Nothing
from bpfkit.runs import permission
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.listener import Listener
from bpfkit.runs.submission import LOG_NAME, VARIABLE, Submission
from bpfkit.slurm import batch, jobs

ANY_HOSTS = (Host(name="compute", transport=SRUN),)  # in place of those that Slurm has yet to choose

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.3, 15.0  # a whole cluster shares the scheduler that we ask
_ENDS_WITHIN_S = 120


def refuse_conditions(project: Project, *, swept: bool) -> None:
    """Judge by this host whether a batch job could set its conditions. It cannot ask for a password."""
    chosen = (project.sweep.limiter if swept else None) or project.job.limiter
    levels = permission.levels_in(project, swept=swept)
    later = permission.later_flags(project, (), swept=swept)
    if later or permission.needing_root(levels, chosen or permission.WITHOUT_ROOT):
        access = try_sudo({"name": "localhost"}, Nothing())["access"]
        if access not in ("root", "free"):
            lack = "sudo wants a password" if access == "password" else "you have no sudo"
            finding = f"{lack} on this host (if the others differ, add --force)"
            hosts = max(len({event["host"] for event in project.job.events} - {None}), 2)
            limiter = chosen or permission.WITHOUT_ROOT
            raise InputError(permission.without_sudo(finding, levels, limiter, hosts, later))


def sbatch_options(submission: Submission, given: Sequence[str]) -> list[str]:
    """Put ours first, so that the user's win."""
    return [
        f"--job-name={submission.facts.name or f'bpfkit-{submission.facts.kind}'}",
        batch.output_option(submission.runs_dir, LOG_NAME),
        "--open-mode=append",
        "--requeue" if submission.is_sweep else "--no-requeue",
        *given,
    ]


def script_for(submission: Submission) -> str:
    """Write a script that repeats the user's command. Slurm stores it, so the arguments are in a file."""
    gone = "this batch job had ended, and its copy of the code is gone; submit it again"
    lines = [
        "#!/bin/sh",
        f"cd {shlex.quote(os.getcwd())} || exit",
        "unset BPFKIT_INVENTORY",
        f"export {VARIABLE}={shlex.quote(str(submission.folder))}",
        f"{ARGUMENTS_VARIABLE}=$(cat {shlex.quote(str(submission.arguments_file))}) ||",
        f"    {{ echo {shlex.quote(f'error: {gone}')} >&2; exit 2; }}",
        f"export {ARGUMENTS_VARIABLE}",
        # -P keeps the user's modules from hiding ours.
        f"exec {shlex.join([sys.executable, '-P', '-m', 'bpfkit', submission.facts.kind])}",
    ]
    return "\n".join(lines) + "\n"


def submit(
    submission: Submission,
    inputs: JobInputs,
    options: Sequence[str],
    arguments: Sequence[str],
    listener: Listener,
) -> None:
    for warning in inputs.tree.warnings if inputs.tree else ():
        listener.note(warning)
    try:
        submission.keep_copies(inputs, arguments)
        submission.save()
        submission.facts.slurm_job, remarks = batch.submit(options, script_for(submission))
    except BaseException:
        shutil.rmtree(submission.folder, ignore_errors=True)
        raise
    submission.save()
    if remarks:
        listener.note(remarks)


def wait_until(
    submission: Submission, has_happened: Callable[[], object], listener: Listener
) -> jobs.SlurmJob:
    """Wait for something, or else for the job's end. `has_happened` is asked more often than Slurm is."""
    pause, told = _FIRST_PAUSE_S, None
    while not (job := submission.job()).is_over and not has_happened():
        if job.waits and told != job.restarts:
            listener.note(describe(job))
            told = job.restarts
        ask_again_at = time.monotonic() + pause
        while time.monotonic() < ask_again_at and not has_happened():
            time.sleep(_FIRST_PAUSE_S)
        pause = min(1.2 * pause, _LONGEST_PAUSE_S)
    return job


def cancel(submission: Submission, listener: Listener) -> None:
    jobs.cancel(submission.job().id)
    deadline = time.monotonic() + _ENDS_WITHIN_S
    if not (job := wait_until(submission, lambda: time.monotonic() > deadline, listener)).is_over:
        raise BpfkitError(f"Slurm job {job.id} was cancelled, and is still {job.state}; see `squeue`")


def describe(job: jobs.SlurmJob) -> str:
    if job.state == jobs.FORGOTTEN:
        return f"Slurm job {job.id} has ended, and Slurm no longer knows how"
    details = [job.reason] if job.waits else []
    if job.waits and job.start_time and job.start_time > time.time():
        details.append(f"expected to start at {_clock(job.start_time)}")
    if job.holds_its_hosts:
        details += [f"on {job.hosts}", f"until {_clock(job.end_time)}" if job.end_time else None]
    if job.restarts:
        details.append(f"after {counted(job.restarts, 'requeue')}")
    said = ", ".join(filter(None, details))
    return f"Slurm job {job.id}: {job.state}" + (f" ({said})" if said else "")


def _clock(moment: float) -> str:
    return time.strftime("%F %R", time.localtime(moment))
