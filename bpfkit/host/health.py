"""All that `doctor` wants to know about a host. One fault never hides another."""

from __future__ import annotations

import json
import os
import platform
import resource
from typing import Callable

from bpfkit.host import images, network, nvidia
from bpfkit.host.base import Json, Problem, attempt, list_folder, read_text, which
from bpfkit.host.conditions.ledger import conditions_in_force
from bpfkit.host.jobs import containers
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import job_of
from bpfkit.host.probe import probe

_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")
_PATIENCE_S = 20


def examine(request: Json) -> Json:
    """Each part that can fail is an object, which then holds only an `error`."""
    job, probed = job_of(request), probe(request)
    docker = _or_error(lambda: _docker(job)) if job["runtime"] == "docker" else None
    return {
        "probe": probed,
        "python": platform.python_version(),
        "sudo": _or_error(_sudo),
        "tools": {tool: bool(which(tool)) for tool in ("ip", "tc", "iptables", "mlnx_qos")},
        "docker": docker,
        "missing_mounts": [m["source"] for m in job["mounts"] if docker and not os.path.exists(m["source"])],
        "gpus": _or_error(lambda: _gpus(job["gpus"])),
        "links": {name: _link(name) for name in probed["addresses"]},
        "rdma": _rdma(),
        "disk": _or_error(lambda: _disk(request, (docker or {}).get("folder"))),
        "conditions": _or_error(lambda: {"in_force": conditions_in_force()}),
    }


def _or_error(look: Callable[[], Json]) -> Json:
    try:
        return look()
    except (Problem, OSError) as problem:
        return {"error": str(problem)}


def _sudo() -> Json:
    """-n never prompts, and -v tells those who may not use sudo at all from those who need a password."""
    if os.geteuid() == 0:
        return {"access": "root"}
    if not which("sudo"):
        return {"access": "absent"}
    validated = attempt(["sudo", "-n", "-v"], timeout_s=_PATIENCE_S)
    if validated.code and "is required" not in validated.text:
        return {"access": "refused"}
    free = attempt(["sudo", "-n", "true"], timeout_s=_PATIENCE_S).code == 0
    return {"access": "free" if free else "password" if validated.code else "refused"}


def _docker(job: Json) -> Json:
    # Unlike `info`, this fails when the engine does not answer.
    version = containers.docker("version", "--format", "{{.Server.Version}}", timeout_s=_PATIENCE_S)
    containers.refuse_rootless()
    info = json.loads(containers.docker("info", "--format", "{{json .}}", timeout_s=_PATIENCE_S))
    return {
        "version": version,
        "folder": info.get("DockerRootDir"),
        "hands_out_gpus": "nvidia" in (info.get("Runtimes") or {}) or any(map(which, _GPU_HOOKS)),
        "image_name": job["image"],
        "image": images.describe(job["image"]),
    }


def _gpus(choice: str | list[int] | None) -> Json:
    if choice == []:
        return {"chosen": [], "users": [], "absent": None}
    try:
        chosen = nvidia.chosen_gpus(choice)
    except nvidia.NoGpu as absent:
        if choice is not None:
            raise Problem(
                f"the job asks for GPUs, but {absent}; install the driver, or mend `gpus:`"
            ) from None
        return {"chosen": [], "users": [], "absent": str(absent)}
    users = [nvidia.describe_user(user) for user in nvidia.users_of(chosen)]
    return {"chosen": chosen, "users": users, "absent": None}


def _link(interface: str) -> Json:
    return {
        "speed_bps": network.link_speed_bps(interface),
        "mtu": read_text(f"/sys/class/net/{interface}/mtu"),
    }


def _rdma() -> Json:
    def is_active(adapter: str) -> bool:
        ports = f"/sys/class/infiniband/{adapter}/ports"
        return any("ACTIVE" in read_text(f"{ports}/{port}/state") for port in list_folder(ports))

    return {
        "adapters": {adapter: is_active(adapter) for adapter in network.rdma_adapters()},
        "has_devices": os.path.isdir("/dev/infiniband"),
        "may_lock_memory": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY,
    }


def _disk(request: Json, dockers_folder: str | None) -> Json:
    def nearest(path: str) -> str:
        return path if os.path.exists(path) or path == "/" else nearest(os.path.dirname(path) or "/")

    def free_bytes(path: str) -> int:
        found = os.statvfs(path)
        return found.f_bavail * found.f_frsize

    if os.path.lexists(store_path(request)):
        store(request)  # refuses a folder that is somebody else's
    runs = nearest(store_path(request))
    if not os.access(runs, os.W_OK):
        raise Problem(
            f"runs cannot be kept in {runs}; set bpfkit_dir to a local folder that you can write to"
        )
    return {
        "runs": {"path": runs, "free_bytes": free_bytes(runs)},
        "images": dockers_folder
        and {"path": dockers_folder, "free_bytes": free_bytes(nearest(dockers_folder))},
    }
