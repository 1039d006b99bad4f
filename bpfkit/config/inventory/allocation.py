"""The hosts of the Slurm job that this process is in, and what the job has on each."""

import os
import shutil
from collections.abc import Sequence

from msgspec.structs import replace

from bpfkit.common.format import first_few
from bpfkit.config.host import Allotment, Host, Slots
from bpfkit.config.ranges import expand, split_list
from bpfkit.errors import InputError
from bpfkit.slurm.jobs import SlurmJob, enclosing_job, look_up
from bpfkit.slurm.switch import look_up_switch

SRUN = "srun"


def names_in(hostlist: str) -> list[str]:
    return [name for pattern in split_list(hostlist) for name in expand(pattern)]


def is_meant() -> bool:
    """Tell whether a command that lists no hosts means those of an allocation, and not this machine."""
    if enclosing_job() is None or not shutil.which(SRUN):
        return False
    # Under `srun --pty bash` only the first task has a terminal, and the others end at once.
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and not _has_the_steps_terminal():
        return False
    is_on_its_only_host = os.environ.get("SLURM_JOB_NODELIST", "") == os.environ.get("SLURMD_NODENAME")
    return not is_on_its_only_host or "SLURM_HET_SIZE" in os.environ


def _has_the_steps_terminal() -> bool:
    return "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"


def running_job() -> SlurmJob:
    number = enclosing_job()
    if number is None:
        raise InputError(
            "srun needs an allocation, and SLURM_JOB_ID is not set. Run this under salloc, or add --sbatch"
        )
    job = look_up(number)
    if not job.holds_its_hosts:
        raise InputError(
            f"SLURM_JOB_ID is {number}, and that job is not running ({job.state}). "
            "Leave its shell, or unset the variable"
        )
    if job.is_heterogeneous:
        raise InputError(
            f"Slurm job {number} is heterogeneous, and bpfkit would use only one of its components. "
            "Ask for all hosts in one job, without `:` or hetjob"
        )
    return job


def with_allotments(hosts: Sequence[Host], job: SlurmJob | None = None) -> tuple[Host, ...]:
    """Give each host that is reached by srun its part of the allocation."""
    if all(host.transport != SRUN for host in hosts):
        return tuple(hosts)
    job = job or running_job()
    grants = {name: grant for grant in job.grants for name in names_in(grant.hosts)}
    network = look_up_switch(job).network if len(grants) > 1 else None

    def allotted(host: Host) -> Host:
        if (grant := grants.get(host.address or host.name)) is None:
            raise InputError(
                f"{host.name} is not in Slurm job {job.id}, which has {first_few(list(grants), 8)}"
            )
        slots = host.slots or Slots(grant.gpus, grant.cpus, grant.memory_bytes or None)
        fewer = tuple(other.hosts for other in job.grants if other.gpus < grant.gpus)
        return replace(host, slurm=Allotment(job.id, job.restarts, grant.gpus, fewer, network), slots=slots)

    return tuple(allotted(host) if host.transport == SRUN else host for host in hosts)
