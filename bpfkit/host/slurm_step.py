"""The host program as a step of a Slurm job. Slurm kills all of a step's processes when the program ends."""

from __future__ import annotations

import fcntl
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput
from bpfkit.host import processes

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, ProcessId, StepRequest, StepSurvey

# They describe a step of one task, so frameworks and mpirun would take the job for one of a single rank.
_OF_THE_STEP = re.compile(
    r"SRUN_|PMIX?_|SLURM_(?!CONF|TMPDIR$|SUBMIT_|ARRAY_|RESTART_COUNT$|JOB_NAME$|CPUS_ON_NODE$|CLUSTER_NAME$)"
)


def survey_step(host: HostSettings, request: StepRequest) -> StepSurvey:
    return {"gpus": _gpus_of_the_step(), "files": list(filter(os.path.exists, request["files"]))}


def _gpus_of_the_step() -> list[int]:
    """Slurm numbers them as nvidia-smi does here: from 0 if a cgroup hides the host's others."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if "MIG-" in listed:
        raise BadInput("Slurm has given the job MIG slices, which bpfkit cannot use", "ask for whole GPUs")
    return [int(index) for index in listed.split(",") if index.isdigit()]


def prepare_for_job(tether: str) -> None:
    """Get ready for a job that must not outlast this step.

    An engine starts its containers outside the step, where Slurm does not kill them. So the launcher watches
    a lock that this process holds.
    """
    for name in list(filter(_OF_THE_STEP.match, os.environ)):
        del os.environ[name]
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # a job that was given no GPU must not take one
    fcntl.flock(os.open(tether, os.O_RDWR | os.O_CREAT, 0o644), fcntl.LOCK_EX)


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
