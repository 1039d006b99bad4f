"""What `doctor` says of a Slurm allocation."""

import time
from collections.abc import Iterator, Mapping

from bpfkit.admin.findings import Finding
from bpfkit.common.format import counted, first_few, format_duration, format_size
from bpfkit.config.host import Allotment, Host
from bpfkit.config.job import Job
from bpfkit.protocol.admin import Health
from bpfkit.remote.cluster import Cluster
from bpfkit.slurm import commands, jobs
from bpfkit.slurm.switch import look_up_switch

_CHECK = "slurm"
_OLDEST = (22, 5)  # before it, steps could not share a job's memory and GPUs
_SHORT_S = 300


def diagnose(cluster: Cluster, healths: Mapping[str, Health], job: Job) -> Iterator[Finding]:
    allotment = cluster.inventory.slurm
    if allotment is None:
        if cluster.is_this_machine and commands.is_configured() and jobs.enclosing_job() is None:
            found = "this host belongs to a Slurm cluster, and a job would run here and not in an allocation"
            yield Finding(cluster.names[0], _CHECK, "warning", found, "use salloc, or `bpfkit run --sbatch`")
        return
    hosts = [host for host in cluster.hosts if host.slurm]
    for finding in _of_the_job(allotment, hosts):
        yield from (finding._replace(host=host.name) for host in hosts)
    for host in hosts:
        yield from _of_its_part(host, healths.get(host.name), job)


def _of_the_job(allotment: Allotment, hosts: list[Host]) -> Iterator[Finding]:
    slurm_job = jobs.look_up(allotment.job)
    version, end_time = commands.version(), slurm_job.end_time
    found = f"Slurm {version[0]}.{version[1]:02}, job {allotment.job}"
    if end_time:
        found += f", which ends in {format_duration(max(round(end_time - time.time()), 1))}"
    if version < _OLDEST:
        fix = "ask for Slurm 22.05 or later, or use --connection ssh"
        yield Finding("", _CHECK, "problem", f"{found}; its steps cannot share a job's memory and GPUs", fix)
    elif end_time and end_time < time.time() + _SHORT_S:
        yield Finding("", _CHECK, "warning", found, "ask for more time with --time")
    else:
        yield Finding("", _CHECK, "ok", found)
    if len(hosts) > 1 and (obstacle := look_up_switch(slurm_job).obstacle):
        found = f"the hosts' steps share no virtual network on Slingshot, so NCCL may fail: {obstacle}"
        fix = "show this to the administrator; until then, --env NCCL_NET=Socket runs the job over TCP"
        yield Finding("", _CHECK, "warning", found, fix)
    if others := jobs.neighbours(allotment.job, [host.address or host.name for host in hosts]):
        found = f"the hosts and their network are shared with {first_few(others, 3)}"
        yield Finding("", _CHECK, "warning", found, "for figures, ask Slurm for the hosts with --exclusive")


def _of_its_part(host: Host, health: Health | None, job: Job) -> Iterator[Finding]:
    if slots := host.slots:
        memory = format_size(slots.memory_bytes) if slots.memory_bytes else "all memory"
        found = (
            f"the job has {counted(int(slots.cpus or 0), 'core')}, {memory} and {counted(slots.gpus, 'GPU')}"
        )
        ranks = (
            job.nproc or host.nproc or len(health["gpus"]["chosen"] if health and health["gpus"] else ()) or 1
        )
        if (slots.cpus or 0) < 2 * ranks:
            fix = f"a rank also loads data and sends: ask for --ntasks-per-node=1 -c {4 * ranks}, or more"
            yield Finding(host.name, _CHECK, "warning", f"{found}, for {counted(ranks, 'rank')}", fix)
        else:
            yield Finding(host.name, _CHECK, "ok", found)
    if host.shares_dir:
        yield Finding(host.name, _CHECK, "ok", f"runs are kept in {host.dir}, which this host sees too")
    else:
        found = "no folder is shared with this host, so runs are refused: their files would end with the job"
        yield Finding(host.name, _CHECK, "problem", found, "work in a folder that all hosts see")
