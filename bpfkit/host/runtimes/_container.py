"""What a job's container is given: its name, mounts, variables, devices and files in /etc."""

from __future__ import annotations

import grp
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import read_if_there, write_file
from bpfkit.errors import BadInput
from bpfkit.host.jobs import assignment
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Launch
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import MountSpec

# These would change the engine's command itself, so they cannot be passed through its environment.
_READ_BY_ENGINES = (
    r"PATH|HOME|USER|TMPDIR|LC_ALL|SSH_AUTH_SOCK|GODEBUG|(?i:\w+_PROXY)"
    r"|(DOCKER|PODMAN|CONTAINERS|DBUS|LD|XDG|SSL)_\w+|CONTAINER_(HOST|CONNECTION|SSHKEY)|STORAGE_(DRIVER|OPTS)"
)
_NOBODY = 65534


def name_of(launch: Launch) -> str:
    return re.sub(r"[^\w.-]", "_", f"bpfkit-{launch.folder.run}-{launch.folder.host['name']}", flags=re.A)


def workdir_of(launch: Launch) -> str:
    images_own = launch.image["workdir"] if launch.image else None
    return launch.workdir or images_own or _home(launch)


def user_variables(launch: Launch) -> dict[str, str]:
    return {"HOME": _home(launch), "USER": user_name(os.geteuid())}


def hidden_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Pick those that go through the engine's environment. `ps` would show a value among its options."""
    return {name: value for name, value in env.items() if not re.fullmatch(_READ_BY_ENGINES, name)}


def env_file_text(env: Mapping[str, str]) -> str:
    """Write the others for --env-file."""
    lines = {name: f"{name}={value}" for name, value in env.items() if re.fullmatch(_READ_BY_ENGINES, name)}
    for name, line in lines.items():
        if "\n" in line:
            raise BadInput(f"{name} has a line break, which cannot be passed to a container")
    return "".join(f"{line}\n" for line in lines.values())


def env_file_of(launch: Launch) -> str:
    return f"{launch.folder.path}/variables"


def run_options(launch: Launch, env: Mapping[str, str]) -> list[str]:
    mounts = [
        *launch.job.mounts,
        in_its_place(_home(launch)),
        *run_mounts(launch, ["passwd", "group", "hosts"]),
    ]
    return [
        f"--name={name_of(launch)}",
        f"--workdir={workdir_of(launch)}",
        f"--label=bpfkit.owner={user_name(os.geteuid())}",
        f"--label=bpfkit.run={launch.folder.run}",
        "--network=host",
        "--init",
        "--cap-add=SYS_NICE",
        *mount_options(mounts),
        *env_options(env, env_file_of(launch)),
    ]


def env_options(env: Mapping[str, str], env_file: str) -> list[str]:
    return [f"--env-file={env_file}", *(f"--env={name}" for name in hidden_variables(env))]


def mount_options(mounts: Sequence[MountSpec]) -> list[str]:
    options = []
    for mount in mounts:
        fields = ["type=bind", f"src={mount['source']}", f"dst={mount['target']}"]
        if mount.get("read_only"):
            fields.append("readonly")
        options.append("--mount=" + ",".join(map(_csv_field, fields)))
    return options


def limit_options(job: HostJob) -> list[str]:
    options = [f"--shm-size={job.shm_bytes}"]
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
    write_hosts(launch)


def write_hosts(launch: Launch) -> None:
    hosts = assignment.hosts_file(read_if_there("/etc/hosts"), launch.peers)
    write_file(f"{launch.folder.control}/hosts", hosts, 0o644)


def in_its_place(path: str) -> MountSpec:
    """Our folders have the same paths inside as outside, so that a path in a log means one thing."""
    return {"source": path, "target": path}


def run_mounts(launch: Launch, in_etc: Sequence[str]) -> list[MountSpec]:
    """List the run's folders, and those of our files in /etc that the job does not mount itself."""
    folder = launch.folder
    mounts = list(map(in_its_place, (folder.out, folder.control, folder.work, folder.checkpoint)))
    mounts.append({**in_its_place(launch.library), "read_only": True})
    for name in in_etc:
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
