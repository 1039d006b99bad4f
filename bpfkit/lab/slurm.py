"""A lab as a Slurm cluster: the first host is the login host and the controller, and the others compute."""

import os
import secrets
import stat
from pathlib import Path

from bpfkit.lab import accounts
from bpfkit.lab.lab_plan import LabHost, LabPlan
from bpfkit.lab.lab_processes import FREEZER, Namespaces, wait_until
from bpfkit.lab.skeleton import make_folder, write

_NVIDIA_MAJOR = 195
_CGROUPS = "/run/slurm-cgroups"
_SETTINGS = """\
ClusterName=lab
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldLogFile=/var/log/slurmctld.log
SlurmdLogFile=/var/log/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
# The hosts claim more than the machine has.
SlurmdParameters=config_overrides
# Short delays. A requeued job is held for as long as a credential lasts, which is 2 minutes by default.
AuthInfo=cred_expire=10
KillWait=5
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0,sched_min_interval=0
"""


def start(plan: LabPlan, hosts: dict[str, Namespaces]) -> None:
    """Start munge and Slurm on hosts that are up, and wait until every compute host is idle."""
    key = secrets.token_hex(64)
    for host in plan.hosts:
        _configure(plan, host, key)
        hosts[host.name].run("mkdir /run/munge && munged")
    login = hosts[plan.hosts[0].name]
    login.run("slurmctld")
    for host in plan.compute_hosts:
        _start_slurmd(plan, host, hosts[host.name])

    def all_idle() -> bool:
        states = login.run("sinfo --noheader --Node --partition=batch --format=%T", check=False).stdout
        return states.split() == ["idle"] * len(plan.compute_hosts)

    wait_until(all_idle, "Slurm's nodes did not become idle")


def _configure(plan: LabPlan, host: LabHost, munge_key: str) -> None:
    for folder in ["var/lib/munge", "var/log/munge", "var/spool/slurmctld", "var/spool/slurmd"]:
        make_folder(host.disk / folder)
    write(host.disk / "etc/munge/munge.key", munge_key, 0o400)
    write(host.disk / "etc/slurm/slurm.conf", _SETTINGS + _cluster(plan))
    write(host.disk / "etc/slurm/cgroup.conf", f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={_CGROUPS}\n")
    if host in plan.compute_hosts:
        _make_up_gpus(host.disk, plan.options.gpus or 0)


def _cluster(plan: LabPlan) -> str:
    """Describe the hosts and partitions, in the words of slurm.conf."""
    options = plan.options
    cpus, memory_mb = options.slurm_cpus, options.slurm_memory_mb
    gres = f" Gres=gpu:{options.gpus}" if options.gpus else ""
    lines = [
        f"SlurmctldHost={plan.hosts[0].name}",
        f"DefMemPerCPU={memory_mb // cpus}",
        *(f"NodeName={host.name} CPUs={cpus} RealMemory={memory_mb}{gres}" for host in plan.compute_hosts),
        "PartitionName=batch Nodes=ALL PriorityTier=1 Default=YES",
        "PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF",
    ]
    return "\n".join(lines) + "\n"


def _make_up_gpus(disk: Path, count: int) -> None:
    """Slurm counts a GPU only if it has a device file."""
    make_folder(disk / "var/lib/gpus")
    files = [f"var/lib/gpus/nvidia{index}" for index in range(count)]
    for index, file in enumerate(files):
        os.mknod(disk / file, stat.S_IFCHR | 0o600, os.makedev(_NVIDIA_MAJOR, index))
    write(disk / "etc/slurm/gres.conf", "".join(f"Name=gpu File=/{file}\n" for file in files))


def _start_slurmd(plan: LabPlan, host: LabHost, inside: Namespaces) -> None:
    # Slurm takes the host's own part of the hierarchy for the whole, so `lab down` finds its cgroups.
    own = FREEZER / plan.id / host.name
    inside.run(f"mkdir -p {own} && mount -n -o X-mount.mkdir --bind {own} {_CGROUPS}/freezer")
    inside.run(accounts.with_login_limits(plan, "slurmd"))
