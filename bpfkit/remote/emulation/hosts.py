"""Brings emulated hosts up for one command, each with its share of the machine."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from bpfkit.config.host import THIS_MACHINE, Emulation, Host
from bpfkit.config.job import Job
from bpfkit.errors import BadInput, InputError
from bpfkit.host import cores, nvidia, processes
from bpfkit.remote.emulation import keeper, requirements, shares
from bpfkit.remote.transports import transport_of


@contextmanager
def emulating(hosts: Sequence[Host], job: Job, note: Callable[[str], object]) -> Iterator[list[Host]]:
    """Make these hosts, and yield them with the way into each."""
    if missing := requirements.missing_program():
        raise InputError(f"--emulate: {missing}")
    core_shares = shares.deal_cores(shares.cores_of(cores.usable()), len(hosts))
    gpus = _gpus_to_deal(job)
    gpu_shares = [None] * len(hosts) if gpus is None else shares.deal_gpus(gpus, len(hosts))
    with _keeper([host.name for host in hosts]) as made:
        if why := made["why_no_route"]:
            note(f"note: the emulated hosts have no route out, so the job can download nothing: {why}")
        emulated = []
        for host, its_cores, its_gpus in zip(hosts, core_shares, gpu_shares, strict=True):
            its = made["hosts"][host.name]
            emulation = Emulation(processes.identify(its["pid"]), made["users_pid"], its_cores)
            # NCCL would otherwise go by the name, unless the user's own variable made all hosts one.
            env = {"NCCL_HOSTID": host.name}
            emulated.append(
                replace(host, address=its["address"], emulation=emulation, gpus=its_gpus, env=env)
            )
        yield emulated


def _gpus_to_deal(job: Job) -> list[int] | None:
    """List the GPUs that the job would have on this machine alone. None if it has none to choose from."""
    (machine,) = THIS_MACHINE.hosts
    choice = transport_of(machine).narrowed_gpus(machine, job.gpus)
    if choice == ():
        return []
    try:
        return [
            gpu["index"] for gpu in nvidia.chosen_gpus(list(choice) if isinstance(choice, tuple) else choice)
        ]
    except nvidia.NoGpu as absent:
        if choice is None:
            return None
        raise BadInput(f"the job asks for GPUs, but {absent}") from None


@contextmanager
def _keeper(names: Sequence[str]) -> Iterator[keeper.Made]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", keeper.__name__, str(os.getpid()), *names],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            said = process.stdout.readline()
            if not said.startswith("{"):
                raise InputError(f"--emulate: {requirements.explain(said.strip())}")
            yield json.loads(said)
        finally:
            process.terminate()
