"""What a job's container is given: its name, mounts, variables, devices and files in /etc."""

from __future__ import annotations

import grp
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import read_if_there, write_file
from bpfkit.host import network
from bpfkit.host.jobs import assignment
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Launch
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import MountSpec

# These would change the `docker` command itself, so they cannot be passed through its environment.
_READ_BY_DOCKER = r"PATH|HOME|LC_ALL|(DOCKER|LD|XDG|SSL)_\w+|SSH_AUTH_SOCK|GODEBUG|(?i:\w+_PROXY)"
_NOBODY = 65534


def name_of(launch: Launch) -> str:
    return re.sub(r"[^\w.-]", "_", f"bpfkit-{launch.folder.run}-{launch.folder.host['name']}", flags=re.A)


def workdir_of(launch: Launch) -> str:
    images_own = launch.image["workdir"] if launch.image else None
    return launch.workdir or images_own or _home(launch)


def user_variables(launch: Launch) -> dict[str, str]:
    return {"HOME": _home(launch), "USER": user_name(os.geteuid())}


def hidden_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Pick those that go through the `docker` command's environment, where `ps` does not show them."""
    return {name: value for name, value in env.items() if not re.fullmatch(_READ_BY_DOCKER, name)}


def run_options(launch: Launch, env: Mapping[str, str]) -> list[str]:
    has_rdma = bool(network.rdma_adapters()) and os.path.isdir("/dev/infiniband")
    other_groups = sorted(set(os.getgroups()) - {os.getegid()})
    return [
        f"--name={name_of(launch)}",
        f"--workdir={workdir_of(launch)}",
        f"--label=bpfkit.owner={user_name(os.geteuid())}",
        f"--label=bpfkit.run={launch.folder.run}",
        f"--user={os.geteuid()}:{os.getegid()}",
        *(f"--group-add={gid}" for gid in other_groups),
        *resource_options(launch.job, launch.gpus, has_rdma),
        *mount_options(_mounts(launch)),
        *env_options(env),
    ]


def env_options(env: Mapping[str, str]) -> list[str]:
    hidden = hidden_variables(env)
    return [f"--env={name}" if name in hidden else f"--env={name}={value}" for name, value in env.items()]


def mount_options(mounts: Sequence[MountSpec]) -> list[str]:
    options = []
    for mount in mounts:
        fields = ["type=bind", f"src={mount['source']}", f"dst={mount['target']}"]
        if mount.get("read_only"):
            fields.append("readonly")
        options.append("--mount=" + ",".join(map(_csv_field, fields)))
    return options


def resource_options(job: HostJob, gpus: list[int], has_rdma: bool) -> list[str]:
    options = ["--network=host", "--init", f"--shm-size={job.shm_bytes}", "--cap-add=SYS_NICE"]
    if gpus:  # without the inner quotes, Docker splits the list at its commas
        options.append(f'--gpus="device={",".join(map(str, gpus))}"')
    if gpus or has_rdma:
        options.append("--ulimit=memlock=-1")
    if has_rdma:
        options += ["--device=/dev/infiniband", "--cap-add=IPC_LOCK"]
    if job.cpus:
        options.append(f"--cpus={job.cpus:g}")
    if job.memory_bytes:
        options += [f"--memory={job.memory_bytes}", f"--memory-swap={job.memory_bytes}"]
    return options


def write_etc(launch: Launch) -> None:
    """Write the container's passwd, group and hosts. With no entry for its user, ssh refuses to run."""
    control, home = launch.folder.control, store(launch.folder.host, "home")
    uid, gid = os.geteuid(), os.getegid()
    user = user_name(uid)
    users = [f"{user}:x:{uid}:{gid}::{home}:/bin/sh"]
    if uid != 0:
        users.append("root:x:0:0::/root:/bin/sh")
    users += [f"{name}:x:{_NOBODY}:{_NOBODY}::/nonexistent:/bin/false" for name in ("nobody", "sshd")]
    groups = {0: "root:x:0:", _NOBODY: f"nogroup:x:{_NOBODY}:"}
    for number in {gid, *os.getgroups()}:
        groups[number] = f"{_group_name(number)}:x:{number}:{user}"
    write_file(f"{control}/passwd", "\n".join(users) + "\n", 0o644)
    write_file(f"{control}/group", "\n".join(groups.values()) + "\n", 0o644)
    write_file(f"{control}/hosts", assignment.hosts_file(read_if_there("/etc/hosts"), launch.peers), 0o644)


def _mounts(launch: Launch) -> list[MountSpec]:
    """Our folders have the same paths inside as outside, so that a path in a log means one thing."""
    folder, mounts = launch.folder, list(launch.job.mounts)
    for path in (_home(launch), folder.out, folder.control, folder.work, folder.checkpoint):
        mounts.append({"source": path, "target": path})
    mounts.append({"source": launch.library, "target": launch.library, "read_only": True})
    for name in ("passwd", "group", "hosts"):
        if all(mount["target"] != f"/etc/{name}" for mount in launch.job.mounts):
            mounts.append({"source": f"{folder.control}/{name}", "target": f"/etc/{name}", "read_only": True})
    return mounts


def _home(launch: Launch) -> str:
    return f"{store_path(launch.folder.host)}/home"


def _csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search('[,"]', text) else text


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return f"gid{gid}"
