"""Whether this machine can hold a lab."""

import os
import shutil
import subprocess
import sys

from bpfkit.lab.lab_plan import SYSTEM_PATH
from bpfkit.lab.lab_processes import FREEZER

# Debian package -> the programs of it that the lab runs.
_PACKAGES = {
    "iproute2": ["ip", "tc"],
    "iptables": ["iptables"],
    "openssh-client": ["ssh", "ssh-keygen"],
    "openssh-server": ["sshd"],
    "openssl": ["openssl"],
    "python3": ["python3"],
    "sudo": ["sudo"],
    "tini": ["tini"],
    "util-linux": ["unshare", "nsenter", "setpriv", "setsid", "pivot_root"],
}
_DOCKER_PACKAGES = {"docker.io": ["dockerd", "docker"]}
_SLURM_PACKAGES = {"munge": ["munged"], "slurm-wlm": ["slurmctld", "slurmd", "srun"]}
_PODMAN_PACKAGES = {
    "catatonit": ["catatonit"],
    "fuse-overlayfs": ["fuse-overlayfs"],
    "podman": ["podman"],
    "runc": ["runc"],
    "slirp4netns": ["slirp4netns"],
    "uidmap": ["newuidmap"],
}


def missing_packages(*, docker: bool = True, slurm: bool = False, podman: bool = False) -> list[str]:
    """List the Debian packages to install before a lab can start."""
    needed = dict(_PACKAGES)
    if docker:
        needed |= _DOCKER_PACKAGES
    if slurm:
        needed |= _SLURM_PACKAGES
    if podman:
        needed |= _PODMAN_PACKAGES
    return [
        package
        for package, programs in needed.items()
        if not all(shutil.which(program, path=SYSTEM_PATH) for program in programs)
    ]


def why_unavailable(*, docker: bool = True, slurm: bool = False, podman: bool = False) -> str | None:
    """Say in a sentence why the lab cannot run here. Returns None if it can."""
    if not sys.platform.startswith("linux"):
        return f"the lab needs Linux, and this is {sys.platform}"
    if os.geteuid() != 0:
        return "the lab needs root, to make namespaces"
    if missing := missing_packages(docker=docker, slurm=slurm, podman=podman):
        return f"the lab needs more packages: apt-get install {' '.join(missing)}"
    if not os.path.islink("/lib"):
        return "the lab needs a system whose /lib is a link into /usr, such as Debian 12 or Ubuntu 22.04"
    tried = subprocess.run(
        ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "ip", "-batch", "-"],
        input="link add hub type bridge\nlink add near type veth peer name far\n",
        env={"PATH": SYSTEM_PATH},
        capture_output=True,
        text=True,
    )
    if tried.returncode != 0:
        return f"the lab needs namespaces, bridges and veth links: {' '.join(tried.stderr.split())}"
    if docker and not os.access("/sys/fs/cgroup", os.W_OK):
        return "the lab's Docker engines need a writable /sys/fs/cgroup; try --no-docker"
    if slurm and not os.access(FREEZER, os.W_OK):
        return f"the lab's Slurm tracks jobs with the freezer of cgroup v1, and needs a writable {FREEZER}"
    return None
