"""The environment variables of a job's processes. Every function here is pure."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Mapping, TypedDict

from bpfkit.job.launch_spec import Spec

LIBRARY = Path(__file__).resolve().parents[2]
STARTUP = Path(__file__).resolve().parent / "startup"

# Left by the shell that started a local run, these make frameworks look for another cluster.
FOREIGN = ("SLURM_JOB_ID", "OMPI_MCA_orte_hnp_uri")

_MOST_THREADS = 8
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")


class HostRanks(TypedDict):
    """What BPFKIT_ADOPT tells the ranks that another launcher starts on this host."""

    first_rank: int
    world_size: int
    cpus: list[list[int]]  # by local rank


class Saving(TypedDict):
    """What BPFKIT_SAVING tells the checkpoint hook, outside the queue."""

    folder: str
    every: int | None
    is_by_host: bool  # each host's ranks save and resume by themselves
    address: str  # at which those that do it together meet
    port: int
    key: str  # by which they know each other


def unless_set(environ: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if name not in environ}


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def for_any_process(spec: Spec, environ: Mapping[str, str], cpu_count: int) -> dict[str, str]:
    """Give the variables that both the job and its background command get."""
    # Half of a rank's share of the cores: the rest is for its data loaders and communication threads.
    threads = max(1, min(_MOST_THREADS, cpu_count // (2 * spec.host.nproc)))
    tunable = {
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "OMP_NUM_THREADS": str(threads),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    if spec.host.interface:
        tunable["GLOO_SOCKET_IFNAME"] = spec.host.interface
        tunable["TP_SOCKET_IFNAME"] = spec.host.interface  # torch's RPC
        tunable["NCCL_SOCKET_IFNAME"] = f"={spec.host.interface}"  # without "=", eth1 also means eth10
    path = filter(None, [str(LIBRARY), str(STARTUP), environ.get("PYTHONPATH")])
    return {
        **unless_set(environ, tunable),
        **proxy_exceptions(spec, environ),
        "PYTHONPATH": os.pathsep.join(path),
        "BPFKIT_OUT": str(spec.out),
        "BPFKIT_RUN": spec.run,
        "BPFKIT_WARMUP": str(spec.warmup),
    }


def for_host(spec: Spec, environ: Mapping[str, str]) -> dict[str, str]:
    """Give the variables that all of the job's own processes on this host share."""
    coordinator = endpoint(spec.master_address, spec.port)
    tunable = {"JAX_COORDINATOR_BIND_ADDRESS": coordinator, "DMLC_ROLE": "worker"}
    if spec.host.interface:
        tunable["DMLC_INTERFACE"] = spec.host.interface
    if spec.world_size > 1 and spec.backend != "nccl" and not any(host.gpus for host in spec.hosts):
        tunable["ACCELERATE_USE_CPU"] = "true"  # or each rank of a Hugging Face script would train alone
    return {
        **unless_set(environ, tunable),
        **_nccl_log(spec, environ),
        "MASTER_ADDR": spec.master_address,
        "MASTER_PORT": str(spec.port),
        "GROUP_RANK": str(spec.host_index),
        "GROUP_WORLD_SIZE": str(len(spec.hosts)),
        "NODE_RANK": str(spec.host_index),
        "JAX_COORDINATOR_ADDRESS": coordinator,
        "DMLC_WORKER_ID": str(spec.host_index),
        "DMLC_NUM_WORKER": str(len(spec.hosts)),
        "DMLC_NUM_SERVER": str(spec.servers),
        "DMLC_PS_ROOT_URI": spec.master_address,
        "DMLC_PS_ROOT_PORT": str(spec.port),
        "HOST_LIST": ",".join(f"{host.address}:{host.nproc}" for host in spec.hosts),
    }


def for_rank(rank: int, world_size: int, local_rank: int, local_size: int) -> dict[str, str]:
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(local_size),
        "JAX_PROCESS_ID": str(rank),
        "JAX_PROCESS_COUNT": str(world_size),
        "JAX_LOCAL_PROCESS_ID": str(local_rank),
    }


def as_slurm_task(spec: Spec, local_rank: int) -> dict[str, str]:
    """Give a rank what `srun` would, with a task for each GPU. Many scripts read nothing else."""
    if not spec.slurm_job:
        return {}
    names = ",".join(host.name for host in spec.hosts)
    return {
        "SLURM_JOB_ID": str(spec.slurm_job),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_STEP_NODELIST"), names),
        "SLURM_NNODES": str(len(spec.hosts)),
        "SLURM_JOB_NUM_NODES": str(len(spec.hosts)),
        "SLURM_NODEID": str(spec.host_index),
        "SLURM_NTASKS": str(spec.world_size),
        "SLURM_NTASKS_PER_NODE": str(spec.host.nproc),
        "SLURM_PROCID": str(spec.first_rank + local_rank),
        "SLURM_LOCALID": str(local_rank),
    }


def for_other_launcher(spec: Spec) -> dict[str, str]:
    """Give the variables for a command that starts the host's ranks itself.

    They are torchrun's options, and what `foreign_launcher` needs.
    """
    ranks: HostRanks = {
        "first_rank": spec.first_rank,
        "world_size": spec.world_size,
        "cpus": [list(spec.cpus_of(local_rank)) for local_rank in range(spec.host.nproc)],
    }
    return {
        "PET_NNODES": str(len(spec.hosts)),
        "PET_NODE_RANK": str(spec.host_index),
        "PET_NPROC_PER_NODE": str(spec.host.nproc),
        "PET_MASTER_ADDR": spec.master_address,
        "PET_MASTER_PORT": str(spec.port),
        "PET_LOCAL_ADDR": spec.host.address,
        "PET_RDZV_BACKEND": "static",  # the others advertise a host name, which peers may not know
        "BPFKIT_ADOPT": json.dumps(ranks),
    }


def for_background(spec: Spec, environ: Mapping[str, str], local_rank: int) -> dict[str, str]:
    """Give the variables that make a copy of the background command a job of one rank, on one GPU."""
    added = {
        **for_rank(0, 1, 0, 1),
        **unless_set(environ, {"CUDA_MPS_CLIENT_PRIORITY": "1"}),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
        "BPFKIT_BACKGROUND": str(spec.first_rank + local_rank),
    }
    if spec.host.gpus:
        visible = environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",") if visible else [str(index) for index in range(len(spec.host.gpus))]
        added["CUDA_VISIBLE_DEVICES"] = devices[local_rank % len(devices)]
    return added


def for_other_role(spec: Spec) -> dict[str, str]:
    """Give the variables of a role beside the main one. It records no steps, and leaves the ranks' GPUs."""
    added = {"BPFKIT_UNCOUNTED": "1"}
    if spec.pacing:
        added["BPFKIT_PACER"] = spec.pacing["name"]
    if spec.host.nproc and spec.host.gpus:
        added["CUDA_VISIBLE_DEVICES"] = ""
    return added


def for_measuring(spec: Spec) -> dict[str, str]:
    """Give the variables that `RankSettings` reads back inside a rank."""
    values: dict[str, object] = {
        "BPFKIT_STEPS": spec.steps,
        "BPFKIT_COUNTS_ON": 1 if spec.has_timeline else None,
        "BPFKIT_BATCH_SIZE": spec.batch_size,
        "BPFKIT_BACKEND": spec.backend,
        "BPFKIT_PRINTED": spec.printed if spec.metrics else None,
        "BPFKIT_PACER": spec.pacing["name"] if spec.pacing else None,
        "BPFKIT_DATA_INTERFACE": spec.host.interface if len(spec.hosts) > 1 else None,
    }
    if spec.profiler is not None:
        values.update(BPFKIT_PROFILE_STEPS=spec.profile_steps, BPFKIT_PROFILE_HOOK=spec.profiler.get("hook"))
    if spec.lease is not None:
        values.update(
            BPFKIT_CHECKPOINT=spec.lease["checkpoint_dir"],
            BPFKIT_CONTROL=spec.control,
            BPFKIT_VOTE_PORT=spec.vote_port,
        )
    elif spec.checkpoint_every or spec.restart == "job":
        values["BPFKIT_SAVING"] = json.dumps(_saving(spec))
    return {name: str(value) for name, value in values.items() if value is not None}


def _saving(spec: Spec) -> Saving:
    is_by_host = spec.restart == "host"
    return {
        "folder": str(spec.control / "checkpoints"),
        "every": spec.checkpoint_every,
        "is_by_host": is_by_host,
        "address": spec.host.address if is_by_host else spec.master_address,
        "port": spec.vote_port,
        "key": hashlib.sha256(f"{spec.run} {spec.channel_secret}".encode()).hexdigest(),
    }


def proxy_exceptions(spec: Spec, environ: Mapping[str, str]) -> dict[str, str]:
    """Keep the traffic between the hosts off a proxy. Only here, inside the job, are Docker's own seen."""
    if not any(value for name, value in environ.items() if name.lower() in _PROXIES):
        return {}
    ours = ["localhost", "127.0.0.1", *(word for host in spec.hosts for word in (host.address, host.name))]
    # Programs differ in which spelling they prefer, and gRPC's own hides both.
    names = ["no_proxy", "NO_PROXY", *environ.keys() & {"no_grpc_proxy"}]
    exceptions = {}
    for name in names:
        listed = environ.get(name) or environ.get(name.swapcase(), "")
        theirs = filter(None, (word.strip() for word in listed.split(",")))
        is_everything = listed.strip() == "*"  # which it means only when it stands alone
        exceptions[name] = listed if is_everything else ",".join(dict.fromkeys([*theirs, *ours]))
    return exceptions


def _nccl_log(spec: Spec, environ: Mapping[str, str]) -> dict[str, str]:
    """Have NCCL log which transport it chose, unless the user has set up its logging."""
    if "NCCL_DEBUG" in environ:
        return {}
    log = {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET",
        "NCCL_DEBUG_FILE": str(spec.out / "nccl.%p.log"),
    }
    return unless_set(environ, log)
