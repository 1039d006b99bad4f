"""A Podman container on each host, rootless or rootful, with the host's network and the login user's id."""

from __future__ import annotations

import glob
import json
import os
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import read_if_there
from bpfkit.errors import BadInput, Problem
from bpfkit.host import nvidia, topology
from bpfkit.host.docker_cli import ask_for_ids, podman
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Launch, Place, _cdi
from bpfkit.host.runtimes._engine import Engine
from bpfkit.host.slurm_step import is_in_a_step, slingshot_variables
from bpfkit.host.tools import Command, attempt
from bpfkit.host.users import caller_name, caller_uid

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.docker import PodmanInfo
    from bpfkit.protocol.hosts import GpuIdentity
    from bpfkit.protocol.jobs import Launched

_OLDEST = (4, 1)  # the first with CDI
_SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "fhgfs", "ceph", "panfs", "smb2", "cifs")  # as stat has them


class Podman(Engine):
    order = 20
    cli = podman
    starts_within_s = 1800  # rootless, an image's first start may copy it to give its files their owners
    _known: PodmanInfo | None = None

    @property
    def _info(self) -> PodmanInfo:
        """Ask once, since Podman's answer is slow."""
        info: PodmanInfo = self._known or json.loads(podman("info", "--format=json"))
        self._known = info
        return info

    @property
    def is_rootless(self) -> bool:
        return self._info["host"]["security"]["rootless"]

    @property
    def _is_own_child(self) -> bool:
        """Whether it is rootless and no service, so that its containers start from this login."""
        return self.is_rootless and not self._info["host"]["serviceIsRemote"]

    def refuse_if_unusable(self, *, thorough: bool) -> None:
        if thorough:
            self._known = None
        version, host = self._info["version"]["Version"], self._info["host"]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise Problem(f"Podman {version} is too old", f"install 4.1 or later, or {podman.way_round()}")
        if host["serviceIsRemote"] and host["hostname"] != socket.gethostname():
            raise BadInput(
                f"this Podman runs its containers on another machine, {host['hostname']}",
                "unset CONTAINER_HOST, or name that machine as the host",
            )

    def refuse_if_unfit(self, job: HostJob, gpus: Sequence[GpuIdentity]) -> None:
        asked = {"cpu": job.cpus, "memory": job.memory_bytes}
        if lacking := [name for name, amount in asked.items() if amount and name not in self._controllers()]:
            if self._stays_in_slurm_step():
                fix = "ask Slurm for the cores and the memory instead"
            else:
                fix = f"ask for cgroups v2 with `Delegate={' '.join(lacking)}` in user@.service"
            raise BadInput(f"Podman cannot limit a job's {' or '.join(lacking)} here", fix)
        if gpus:
            _devices(gpus)

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        self.refuse_if_unusable(thorough=True)
        found = f"{self._info['version']['Version']}, {'rootless' if self.is_rootless else 'rootful'}"
        health = self.health(job, found, self._info["store"]["graphRoot"])
        try:
            self.refuse_if_unfit(job, nvidia.chosen_gpus(job.gpus) if uses_gpus else [])
        except Problem as problem:
            health["found"] += f"; {problem.found}"
            health["fix"] = str(problem.fix)
        else:
            health["found"] += ", with GPU support" if uses_gpus else ""
        if self._is_own_child:
            health["cautions"] = [caution.as_trouble() for caution in self._rootless_cautions()]
        return health

    def start(self, launch: Launch, command: Command) -> Launched:
        launched = super().start(launch, command)
        if self._stays_in_slurm_step() and not _is_in_our_slurm_cgroups(launched["process"]["pid"]):
            attempt(self.removal(str(launched["container"])))
            raise Problem(
                "Podman moved the container out of the Slurm job's cores, memory and accounts",
                "use --runtime apptainer",
            )
        return launched

    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        place = super().enter(container, workdir, env, how)
        if how.as_root and os.geteuid() != caller_uid():  # root's Podman does not see the user's containers
            return place._replace(prefix=["runuser", "-u", caller_name(), "--", *place.prefix])
        return place

    def full_name(self, image: str) -> str:
        """Read a short name as Docker does. Podman would want to ask which registry is meant."""
        first, slash, _ = image.partition("/")
        names_a_registry = slash and (first == "localhost" or re.search("[.:]", first))
        return image if names_a_registry else f"docker.io/{image}"

    def own_options(self) -> list[str]:
        # Under SELinux, the other way to open the mounts would be to relabel the user's files.
        options = ["--pull=never", "--security-opt=label=disable", "--log-driver=k8s-file"]
        if "pids" in self._controllers():  # the default of 2048 counts threads too
            options.append("--pids-limit=-1")
        if self._stays_in_slurm_step():  # systemd would move it to where Slurm neither limits nor ends it
            options.append("--cgroup-manager=cgroupfs")
        return options

    def user_options(self) -> list[str]:
        if not self.is_rootless:
            return super().user_options()
        groups = ["--group-add=keep-groups"] if self._is_own_child else []
        return ["--userns=keep-id", f"--user={os.geteuid()}:{os.getegid()}", *groups]

    def gpu_options(self, launch: Launch) -> list[str]:
        gpus = topology.own_probe(launch.folder.host, launch.peers)["gpus"]
        return [f"--device={device}" for device in [*_devices(gpus), *sorted(glob.glob("/dev/cxi[0-9]*"))]]

    def environment(self, launch: Launch) -> dict[str, str]:
        # Or NVIDIA's older hook, where that is installed too, would add GPUs by their indexes.
        return {**slingshot_variables(), **super().environment(launch), "NVIDIA_VISIBLE_DEVICES": "void"}

    def removal(self, name: str) -> list[str]:
        return [*super().removal(name), "--time=0"]  # or it would wait for a shell that ignores SIGTERM

    def _stays_in_slurm_step(self) -> bool:
        return self._is_own_child and is_in_a_step()

    def _controllers(self) -> list[str]:
        """List the cgroup controllers with which it can really limit a container."""
        host = self._info["host"]
        is_delegated = host["cgroupVersion"] == "v2" and host["cgroupManager"] == "systemd"
        if self.is_rootless and (not is_delegated or self._stays_in_slurm_step()):
            return []
        return host["cgroupControllers"] or []

    def _rootless_cautions(self) -> Iterator[Problem]:
        host, user, images = self._info["host"], caller_name(), self._info["store"]["graphRoot"]
        if len(host["idMappings"]["uidmap"] or []) < 2:
            yield Problem(f"{user} has no subordinate ids, without which most images fail", ask_for_ids())
        if host["ociRuntime"]["name"] != "crun" and set(os.getgroups()) - {os.getegid()}:
            yield Problem(
                f"under {host['ociRuntime']['name']}, the job cannot use files by {user}'s other groups",
                "if it needs to, install crun",
            )
        needs_session = host["cgroupManager"] == "systemd" and not is_in_a_step()
        if needs_session and not os.path.exists(f"/var/lib/systemd/linger/{user}"):
            yield Problem(f"systemd ends the job when {user} logs out", "run `loginctl enable-linger` there")
        file_system = attempt(["stat", "--file-system", "--format=%T", images]).out.strip()
        if file_system in _SHARED_FILE_SYSTEMS:
            yield Problem(
                f"its images are in {images}, on {file_system}, and hosts cannot share Podman's storage",
                "set graphroot to a local folder in ~/.config/containers/storage.conf",
            )


def _is_in_our_slurm_cgroups(pid: int) -> bool:
    theirs = read_if_there(f"/proc/{pid}/cgroup").splitlines()  # none, if it has ended already
    ours = [line for line in read_if_there("/proc/self/cgroup").splitlines() if "/slurm" in line]
    return not theirs or all(any(f"{line}/".startswith(f"{own}/") for line in theirs) for own in ours)


def _devices(gpus: Sequence[GpuIdentity]) -> list[str]:
    return _cdi.devices(gpus, _cdi.known_names(), may_be_renumbered=is_in_a_step())
