"""Brings emulated hosts up for one command, each with its share of the machine."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from bpfkit.config.host import THIS_MACHINE, Emulation, Gpus, Host
from bpfkit.config.job import Job
from bpfkit.errors import BadInput, BpfkitError, InputError
from bpfkit.host import cores, nvidia, processes
from bpfkit.remote.emulation import keeper, requirements, shares
from bpfkit.remote.transports import transport_of


@contextmanager
def emulating(hosts: Sequence[Host], job: Job, note: Callable[[str], object]) -> Iterator[list[Host]]:
    """Make these hosts, and yield them with the way into each."""
    if missing := requirements.missing_program():
        raise InputError(f"--emulate: {missing}")
    names = [host.name for host in hosts]
    if fixed := next((variable for variable in _variables_of(names[0]) if variable in job.env), None):
        raise InputError(f"--emulate gives each host its own {fixed}, so take it out of the job's variables")
    core_shares = dict(
        zip(names, shares.deal_cores(shares.cores_of(cores.usable()), len(names)), strict=True)
    )
    gpu_shares = _gpu_shares(names, job)
    with _keeper(names) as made:
        if why := made["why_no_route"]:
            note(f"note: the emulated hosts have no route out, so the job can download nothing: {why}")

        def as_made(host: Host) -> Host:
            its = made["hosts"][host.name]
            return replace(
                host,
                address=its["address"],
                emulation=Emulation(
                    processes.identify(its["pid"]), made["users_pid"], core_shares[host.name]
                ),
                gpus=gpu_shares.get(host.name),
                env=_variables_of(host.name),
            )

        yield list(map(as_made, hosts))


def _variables_of(name: str) -> dict[str, str]:
    """Replace those of the user's shell, which are meant for the real machine."""
    return {
        "NCCL_HOSTID": name,
        "NCCL_SOCKET_IFNAME": f"={keeper.INTERFACE}",
        "GLOO_SOCKET_IFNAME": keeper.INTERFACE,
    }


def _gpu_shares(names: Sequence[str], job: Job) -> dict[str, Gpus]:
    """Deal the job's GPUs out among the hosts for which it names none."""
    named = job.gpus_by_host
    others, gpus = [name for name in names if name not in named], _gpus_to_deal(job)
    if gpus is None or not others:
        return dict(named)
    taken = {gpu for choice in named.values() if isinstance(choice, tuple) for gpu in choice}
    free = [gpu for gpu in gpus if gpu not in taken] or gpus
    return {**named, **dict(zip(others, shares.deal_gpus(free, len(others)), strict=True))}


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
            if not said:
                raise BpfkitError("--emulate: the program that makes the hosts has ended early")
            if not said.startswith("{"):
                raise InputError(f"--emulate: {requirements.explain(said.strip())}")
            yield json.loads(said)
        finally:
            process.terminate()
