"""Podman on a host, set up as its administrator would, so that `podman run` needs no global flag."""

import json
import shlex
import shutil

from bpfkit.lab import accounts
from bpfkit.lab.lab_plan import IMAGE_ARCHIVE, SYSTEM_PATH, LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces
from bpfkit.lab.skeleton import make_folder, write

_HOOKS = "/etc/containers/oci/hooks.d"
_USERS_STORAGE = "/var/lib/containers/users"
# A user's images stay on the host's disk, because the home may be shared.
_STORAGE = f"""\
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
rootless_storage_path = "{_USERS_STORAGE}/$USER"
"""
_POLICY = {"default": [{"type": "insecureAcceptAnything"}]}


def configure(plan: LabPlan, host: LabHost) -> None:
    """Write the host's settings, which do no harm if the machine has no Podman."""
    etc = host.disk / "etc/containers"
    write(etc / "containers.conf", _containers_conf(plan))
    write(etc / "storage.conf", _STORAGE)
    write(etc / "policy.json", json.dumps(_POLICY))
    write(host.disk / _HOOKS.lstrip("/") / "cgroup-parent.json", json.dumps(_cgroup_parent_hook(plan, host)))
    make_folder(host.disk / _USERS_STORAGE.lstrip("/"), 0o1777)


def allow_rootless(inside: Namespaces) -> None:
    """Cover newuidmap and newgidmap with copies that have one capability each, as Fedora's have.

    Debian's run as root, and then need a capability that logins lack when the home is shared.
    """
    for kind in ["uid", "gid"]:
        if program := shutil.which(f"new{kind}map", path=SYSTEM_PATH):
            copy = f"/run/new{kind}map"
            inside.run(f"install {program} {copy} && setcap cap_set{kind}=ep {copy}")
            inside.run(f"mount -n --bind {copy} {program}")


def load_image(plan: LabPlan, inside: Namespaces) -> None:
    """Give the lab's image to root and to each user, who all have a store of their own."""
    load = f"podman load --quiet --input {IMAGE_ARCHIVE}"
    inside.run(load)
    for user in accounts.uids(plan):
        # `migrate` ends the process that holds the user's namespace, so that a job starts its own.
        script = f"cd && {load} && podman system migrate"
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        inside.run(shlex.join([*become, "sh", "-c", script]))


def _containers_conf(plan: LabPlan) -> str:
    # On a Slurm lab no inventory lists the mounts that the lab's image needs.
    volumes = plan.mounts if plan.options.slurm and plan.options.podman else []
    return f"""\
[containers]
cgroups = "no-conmon"
log_driver = "k8s-file"
volumes = {json.dumps(volumes, ensure_ascii=False)}

[engine]
# crun refuses a machine that has cgroups of both versions.
runtime = "runc"
# A host has no systemd.
cgroup_manager = "cgroupfs"
events_logger = "file"
hooks_dir = ["{_HOOKS}"]
"""


def _cgroup_parent_hook(plan: LabPlan, host: LabHost) -> dict[str, object]:
    """Put root's containers in the lab's cgroup, for `lab down`. containers.conf has no key for that."""
    edit = f's|"/libpod_parent/|"/{plan.id}/{host.name}/|'
    return {
        "version": "1.0.0",
        "stages": ["precreate"],
        "when": {"always": True},
        "hook": {"path": shutil.which("sed", path=SYSTEM_PATH), "args": ["sed", edit]},
    }
