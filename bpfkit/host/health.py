"""All that `doctor` wants to know about a host. One fault never hides another."""

from __future__ import annotations

import os
import platform
import resource
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host import libraries, network, nvidia, rdma
from bpfkit.host.conditions.info import conditions_in_force
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.host.jobs import data_path
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import job_on
from bpfkit.host.probe import probe
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.tools import attempt, which

if TYPE_CHECKING:
    from bpfkit.protocol.admin import (
        Disk,
        ExamineRequest,
        GpuHealth,
        Health,
        LinkHealth,
        RdmaHealth,
        SudoAccess,
        SudoReply,
    )
    from bpfkit.protocol.hosts import GpuChoice, HostSettings, Nothing, Trouble

T = TypeVar("T")

_PATIENCE_S = 20


def examine(host: HostSettings, request: ExamineRequest) -> Health:
    troubles: dict[str, Trouble] = {}

    def look_at(part: str, look: Callable[[], T]) -> T | None:
        try:
            return look()
        except Problem as problem:
            troubles[part] = problem.as_trouble()
        except OSError as error:
            troubles[part] = Problem(str(error)).as_trouble()
        return None

    job, probed = job_on(host, request["job"]), probe(host, {})
    runtime = RUNTIMES[job.runtime]
    gpus = look_at("gpus", lambda: _gpus(host, job.gpus))
    uses_gpus = bool(gpus and gpus["chosen"])
    health = look_at("runtime", lambda: runtime.examine(job, uses_gpus=uses_gpus))
    found_libraries = None
    if uses_gpus and health and (health.get("image") or not runtime.is_container):
        found_libraries = look_at("libraries", lambda: libraries.look(host, job, at_torch=True))
    surroundings = look_at("runtime", lambda: runtime.surroundings(job)) if found_libraries else None
    inherited = surroundings.variables if surroundings else {}
    nccl_settings = data_path.nccl_settings(job, inherited, in_container=runtime.is_container)
    mounts = job.mounts if runtime.is_container else []
    tools = ["ip", *(tool for kind in KINDS for tool in kind.tools)]
    return {
        "probe": probed,
        "python": platform.python_version(),
        "missing_tools": [tool for tool in tools if not which(tool)],
        "missing_mounts": [mount["source"] for mount in mounts if not os.path.exists(mount["source"])],
        "links": {name: _link(name) for name in probed["addresses"]},
        "rdma": _rdma(nccl_settings),
        "runtime_name": runtime.name,
        "sudo": look_at("sudo", lambda: _sudo(host)),
        "has_sudo_rs": look_at("sudo", _has_sudo_rs),
        "runtime": health,
        "libraries": found_libraries,
        "gpus": gpus,
        "disks": look_at("disks", lambda: _disks(host, health.get("images_folder") if health else None)),
        "conditions": look_at("conditions", conditions_in_force),
        "troubles": troubles,
    }


def try_sudo(host: HostSettings, request: Nothing) -> SudoReply:
    return {"access": _sudo(host), "has_tc": bool(which("tc"))}


def _sudo(host: HostSettings) -> SudoAccess:
    """Try sudo without a prompt. -v tells those who may not use it at all from those who need a password."""
    if os.geteuid() == 0 or host.get("is_emulated"):  # there, root is that of a user namespace
        return "root"
    if not which("sudo"):
        return "absent"
    validated = attempt(["sudo", "-n", "-v"], timeout_s=_PATIENCE_S)
    if validated.code and "is required" not in validated.text:
        return "refused"
    if attempt(["sudo", "-n", "true"], timeout_s=_PATIENCE_S).code == 0:
        return "free"
    return "password" if validated.code else "refused"


def _has_sudo_rs() -> bool:
    if os.geteuid() == 0 or not which("sudo"):
        return False
    return attempt(["sudo", "--version"], timeout_s=_PATIENCE_S).text.startswith("sudo-rs")


def _gpus(host: HostSettings, choice: GpuChoice) -> GpuHealth:
    if choice == []:
        return {"chosen": [], "users": [], "absent": None}
    began = time.monotonic()
    try:
        chosen = nvidia.chosen_gpus(choice, host.get("slurm"))
    except nvidia.NoGpu as absent:
        if choice is None:
            return {"chosen": [], "users": [], "absent": str(absent)}
        raise Problem(f"the job asks for GPUs, but {absent}", "install the driver, or mend `gpus:`") from None
    query_s = time.monotonic() - began
    capabilities = nvidia.compute_capabilities()
    return {
        "chosen": chosen,
        "users": [nvidia.describe_user(user) for user in nvidia.occupants(chosen)],
        "absent": None,
        "query_s": query_s,
        "capabilities": sorted(
            {capabilities[gpu["index"]] for gpu in chosen if gpu["index"] in capabilities}
        ),
    }


def _link(interface: str) -> LinkHealth:
    return {
        "speed_bps": network.link_speed_bps(interface),
        "mtu": read_if_there(f"/sys/class/net/{interface}/mtu"),
    }


def _rdma(nccl_settings: Mapping[str, str]) -> RdmaHealth:
    return {
        "adapters": {adapter: rdma.is_active(adapter) for adapter in network.rdma_adapters()},
        "offered": rdma.offered_adapters(nccl_settings),
        "has_devices": os.path.isdir("/dev/infiniband"),
        "may_lock_memory": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY,
    }


def _disks(host: HostSettings, images_folder: str | None) -> dict[str, Disk]:
    if os.path.lexists(store_path(host)):
        store(host)  # refuses a folder that is somebody else's
    runs = _nearest_existing(store_path(host))
    if not os.access(runs, os.W_OK):
        raise Problem(
            f"runs cannot be kept in {runs}", "set bpfkit_dir to a local folder that you can write to"
        )
    disks = {"runs": _disk(runs)}
    if images_folder:
        disks["images"] = _disk(images_folder)
    return disks


def _disk(path: str) -> Disk:
    found = os.statvfs(_nearest_existing(path))
    return {"path": path, "free_bytes": found.f_bavail * found.f_frsize}


def _nearest_existing(path: str) -> str:
    while path != "/" and not os.path.exists(path):
        path = os.path.dirname(path) or "/"
    return path
