"""Everything that can be known to stop a job, found before any host changes."""

from __future__ import annotations

import os
import random
import socket
import time
from typing import TYPE_CHECKING

from bpfkit.common.files import read_if_there
from bpfkit.errors import BadInput, Problem
from bpfkit.host import cores, libraries, nvidia
from bpfkit.host.conditions.enforce import why_over
from bpfkit.host.conditions.info import summaries
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.jobs import data_path, install
from bpfkit.host.jobs.spec import HostJob, job_on
from bpfkit.host.probe import probe
from bpfkit.host.runtimes import RUNTIMES, Runtime
from bpfkit.host.tools import run

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Held
    from bpfkit.protocol.hosts import Gpu, HostSettings, Outcome
    from bpfkit.protocol.jobs import HostCheck, JobRequest, KeyPair

# Below Linux's ephemeral range, so that no outgoing connection takes one between the check and the start.
_PORTS = range(20000, 30000)


def check_job(host: HostSettings, request: JobRequest) -> HostCheck:
    job = job_on(host, request["job"])
    runtime = RUNTIMES[job.runtime]
    has_ranks = job.has_ranks_on(host["name"])
    began = time.monotonic()
    gpus = _gpus_for(host, job, request["force"])
    gpu_query_s = time.monotonic() - began
    _refuse_if_it_cannot_restart(job)
    _refuse_if_unfit(job, runtime, gpus)
    image, variables = runtime.surroundings(job)
    limiters = [ask["kind"] for ask in request["conditions"] if kind_named(ask["kind"]).data_path == "rdma"]
    will_install = request["install"] and job.install  # which may add the library
    if limiters and image and not will_install and not request["force"]:
        libraries.refuse_without_rdma(host, job, limiters[0])
    # What a killed watcher left overdue does not count: the next change ends it.
    lasting = summaries(entry for entry in Ledger().entries if not why_over(entry))
    kinds = [ask["kind"] for ask in request["conditions"]]
    if job.spare_ports:
        _refuse_to_spare_ports(kinds, lasting)
    notes = [note for ask in request["conditions"] for note in kind_named(ask["kind"]).cautions(ask, gpus)]
    return {
        **probe(host, {}),
        "job": {
            "gpus": [gpu["index"] for gpu in gpus],
            "nccl_variables": data_path.nccl_settings(job, variables, in_container=runtime.is_container),
            "gpu_query_s": gpu_query_s,
        },
        "runtime": job.runtime,
        "image": image,
        "missing_image": job.image if runtime.is_container and not image else None,
        "gpus": list(map(nvidia.identity_of, gpus)),
        "found_no_gpu": has_ranks and job.gpus is None and not gpus,
        "nproc": (job.nproc or len(gpus) or 1) if has_ranks else 0,
        "processor": cores.processor_name(),
        "cores": len(cores.usable()),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "free_ports": _free_ports(request["run"], job),
        "kinds_in_force": sorted({held["kind"] for held in lasting}),
        "kinds_asked": [*kinds, *sorted({one["kind"] for one in request.get("later", [])} - {*kinds})],
        "asked_port": job.port,
        "has_channel": job.has_channel,
        "spared_ports": list(job.spare_ports),
        "asked": request["conditions"],
        "mpi_key": _new_key() if job.launch == "mpi" else None,
        "channel_secret": os.urandom(16).hex(),
        "notes": notes if request["install"] else notes + install.remarks(host, job, image),
    }


def pull_image(host: HostSettings, request: JobRequest) -> Outcome:
    job = job_on(host, request["job"])
    return RUNTIMES[job.runtime].pull(job.image, dry_run=bool(request.get("dry_run")))


def _refuse_if_it_cannot_restart(job: HostJob) -> None:
    policy = job.for_launcher["restart"]
    if policy == "never":
        return
    if job.profiler:
        raise BadInput(
            f"--profile cannot go with --restart {policy}, since a kill loses the trace",
            "profile a run with no restarts",
        )
    if job.manual:
        raise BadInput(
            f"--manual cannot go with --restart {policy}, since bpfkit does not start its ranks", "drop one"
        )
    if policy == "host" and job.launch in ("mpi", "byteps"):
        raise BadInput(
            f"with `launch: {job.launch}`, a host cannot come back to a job that runs", "use --restart job"
        )


def _refuse_if_unfit(job: HostJob, runtime: Runtime, gpus: list[Gpu]) -> None:
    if runtime.is_container:
        for mount in job.mounts:
            if not os.path.exists(mount["source"]):
                raise BadInput(
                    f"the mount {mount['source']} does not exist here", "make it, or mend `mounts`"
                )
    runtime.refuse_if_unusable(thorough=False)
    runtime.refuse_if_unfit(job, gpus)


def _refuse_to_spare_ports(kinds: list[str], in_force: list[Held]) -> None:
    for name in kinds:
        if kind_named(name).data_path == "rdma":
            raise BadInput(
                f"the {name} limit cannot spare a port", "use --limiter tc, or leave --spare-port out"
            )
    for held in in_force:
        if kind_named(held["kind"]).scope == "link" and held["kind"] not in kinds:
            raise BadInput(
                f"the {held['kind']} condition that is in force here does not spare this job's ports",
                "give it to the run itself, or leave --spare-port out",
            )


def _gpus_for(host: HostSettings, job: HostJob, force: bool) -> list[Gpu]:
    if job.gpus == []:
        return []
    try:
        gpus = nvidia.chosen_gpus(job.gpus, host.get("slurm"))
    except nvidia.NoGpu as absent:
        if job.gpus is None:
            return []
        raise BadInput(f"the job asks for GPUs, but {absent}") from None
    if job.gpus is None and job.launch == "per-gpu" and job.nproc and job.has_ranks_on(host["name"]):
        gpus = gpus[: job.nproc]
    if not force:
        if objection := nvidia.objection_to_mig(gpus):
            raise objection
        nvidia.refuse_if_used(nvidia.occupants(gpus))
    return gpus


def _free_ports(run_id: str, job: HostJob) -> list[int]:
    """Try some ports. The run's id chooses them, so that all hosts try the same."""
    candidates = random.Random(run_id).sample(_PORTS, 16 + len(job.roles))
    if job.port:
        candidates.append(job.port)
    return list(filter(_is_free, candidates))


def _is_free(port: int) -> bool:
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("", port))
        except OSError:
            return False
    return True


def _new_key() -> KeyPair:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        try:
            run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "bpfkit", "-f", f"{folder}/key"])
        except Problem as problem:
            raise Problem(f"could not make a key for mpirun: {problem}") from None
        return {
            "private": read_if_there(f"{folder}/key") + "\n",
            "public": read_if_there(f"{folder}/key.pub") + "\n",
        }
