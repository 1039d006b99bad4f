"""Everything that can be known to stop a job, found before any host changes."""

from __future__ import annotations

import json
import os
import random
import socket

from bpfkit.host import nvidia
from bpfkit.host.base import BadInput, Json, Problem, read_text, run
from bpfkit.host.conditions.enforce import why_over
from bpfkit.host.conditions.ledger import Ledger, summaries
from bpfkit.host.jobs import containers, install
from bpfkit.host.jobs.spec import job_of
from bpfkit.host.probe import probe

# Below Linux's ephemeral range, so that no outgoing connection takes one between the check and the start.
_PORTS = range(20000, 30000)


def check_job(request: Json) -> Json:
    job = job_of(request)
    gpus = _gpus_for(job, request)
    in_docker = job["runtime"] == "docker"
    if not in_docker and (job["cpus"] or job["memory_bytes"]):
        raise BadInput("only a container can be held to `cpus` and `memory`; use --runtime docker")
    for mount in job["mounts"] if in_docker else []:
        if not os.path.exists(mount["source"]):
            raise BadInput(f"the mount {mount['source']} does not exist here; make it, or mend `mounts`")
    if in_docker:
        containers.refuse_rootless()
    image = containers.inspect_image(job["image"]) if in_docker else None
    candidates = random.Random(request["run"]).sample(_PORTS, 16) + ([job["port"]] if job["port"] else [])
    return {
        **probe(request),
        "runtime": job["runtime"],
        "image": image,
        "missing_image": job["image"] if in_docker and not image else None,
        "gpus": [{key: gpu[key] for key in ("index", "uuid", "name", "driver", "bus_id")} for gpu in gpus],
        "found_no_gpu": job["gpus"] is None and not gpus,
        "nproc": job["nproc"] or len(gpus) or 1,
        "cores": os.cpu_count() or 1,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "free_ports": [port for port in candidates if _is_free(port)],
        "limits": sorted({entry["kind"] for entry in _lasting_conditions()}),
        "image_variables": _class_variables(image, request),
        "mpi_key": _new_key() if job["launch"] == "mpi" else None,
        "notes": [] if request.get("install") else install.remarks(request, job, image),
    }


def _lasting_conditions() -> list[Json]:
    """Without those that a killed watcher left overdue: the next change ends them."""
    return summaries([entry for entry in Ledger().entries if not why_over(entry)])


def _class_variables(image: Json | None, request: Json) -> dict[str, str]:
    """Those of an image's variables that choose the traffic class for an mlnx limit."""
    if not image or not any(ask["kind"] == "mlnx" for ask in request.get("conditions", [])):
        return {}
    listed = json.loads(
        containers.docker("image", "inspect", "--format", "{{json .Config.Env}}", image["id"])
    )
    pairs = (variable.partition("=") for variable in listed or [])
    return {name: value for name, _, value in pairs if name in ("NCCL_IB_TC", "NCCL_IB_SL")}


def _gpus_for(job: Json, request: Json) -> list[Json]:
    if job["gpus"] == []:
        return []
    try:
        gpus = nvidia.chosen_gpus(job["gpus"])
    except nvidia.NoGpu as absent:
        if job["gpus"] is None:
            return []
        raise BadInput(f"the job asks for GPUs, but {absent}") from None
    if job["gpus"] is None and job["launch"] == "per-gpu" and job["nproc"]:
        gpus = gpus[: job["nproc"]]
    if not request.get("force"):
        nvidia.refuse_if_used(nvidia.users_of(gpus))
    return gpus


def _is_free(port: int) -> bool:
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("", port))
        except OSError:
            return False
    return True


def _new_key() -> Json:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        try:
            run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "bpfkit", "-f", f"{folder}/key"])
        except Problem as problem:
            raise Problem(f"could not make a key for mpirun: {problem}") from None
        return {"private": read_text(f"{folder}/key") + "\n", "public": read_text(f"{folder}/key.pub") + "\n"}
