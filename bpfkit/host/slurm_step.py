"""The host program as a step of a Slurm job. Slurm kills all of a step's processes when the program ends."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.errors import BadInput
from bpfkit.host import nvidia, outages, processes

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, ProcessId, StepRequest, StepSurvey

# They describe a step of one task, so frameworks and mpirun would take the job for one of a single rank.
_OF_THE_STEP = re.compile(
    r"SRUN_|PMIX?_|SLURM_(?!CONF|TMPDIR$|SUBMIT_|ARRAY_|RESTART_COUNT$|JOB_NAME$|CPUS_ON_NODE$|CLUSTER_NAME$)"
)
_PROGRAMS = ("srun", "salloc", "slurmstepd", "slurmd", "slurmctld")


def survey_step(host: HostSettings, request: StepRequest) -> StepSurvey:
    return {"gpus": gpus_of_the_step(), "files": list(filter(os.path.exists, request["files"]))}


def is_in_a_step() -> bool:
    """Tell whether Slurm started this process. A shell of `salloc` on the login host is in none."""
    return "SLURMD_NODENAME" in os.environ


def gpus_of_the_step() -> list[int]:
    """Slurm numbers them as nvidia-smi does here: from 0 if a cgroup hides the host's others."""
    if (named := nvidia.visible_indexes()) is not None:
        return named
    count = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    shown = [gpu["index"] for gpu in nvidia.gpus_if_any()] if count else []
    if len(shown) != count:
        raise BadInput(
            f"Slurm gave the job {count} GPUs here without naming them, and nvidia-smi shows {len(shown)}",
            "ask for all of a host's GPUs; bpfkit can use only NVIDIA's",
        )
    return shown


def slingshot_variables() -> dict[str, str]:
    """Give the step's access to Slingshot. libfabric takes the first VNI, and only the last is the job's."""
    found = {name: value for name, value in os.environ.items() if name.startswith("SLINGSHOT_")}
    if "SLINGSHOT_VNIS" in found:
        found["SLINGSHOT_VNIS"] = found["SLINGSHOT_VNIS"].rpartition(",")[2]
    return found


def ports_of_slurm() -> set[int]:
    """List the TCP ports on which Slurm's programs here listen or talk right now. It takes root."""
    pids = filter(str.isdigit, list_folder("/proc"))
    inodes = outages.sockets_of(int(pid) for pid in pids if read_if_there(f"/proc/{pid}/comm") in _PROGRAMS)
    tables = (read_if_there(f"/proc/net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table)
    return {int(row[1].rpartition(":")[2], 16) for row in rows if int(row[9]) in inodes}


def prepare_for_job(tether: str) -> None:
    """Get ready for a job that must not outlast this step.

    An engine starts its containers outside the step, where Slurm does not kill them. So the launcher watches
    a named pipe that this process holds open.
    """
    os.environ.update(slingshot_variables())
    for name in list(filter(_OF_THE_STEP.match, os.environ)):
        del os.environ[name]
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # a job that was given no GPU must not take one
    with suppress(OSError):  # on a file system without pipes, only Slurm's SIGTERM ends a container
        os.mkfifo(tether, 0o644)
        os.open(tether, os.O_RDWR)


def pass_on_termination(launcher: ProcessId, send: Callable[[signal.Signals], None]) -> None:
    """Slurm sends SIGTERM only to a step's first process, and kills the others as soon as that has ended."""

    def pass_on(*_: object) -> None:
        if processes.is_alive(launcher):
            send(signal.SIGTERM)

    signal.signal(signal.SIGTERM, pass_on)


def outlast_children() -> None:
    with suppress(ChildProcessError):
        while True:
            os.wait()
