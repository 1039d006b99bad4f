"""A Docker container on each host, with the host's network and the login user's id."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput
from bpfkit.host.docker_cli import docker, rootless_docker
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Launch
from bpfkit.host.runtimes._engine import ANSWERS_WITHIN_S, Engine
from bpfkit.host.tools import which

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.docker import DockerInfo, DockerVersion

_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")


class Docker(Engine):
    order = 10
    cli = docker

    def refuse_if_unusable(self, *, thorough: bool) -> None:
        _usable_engine()

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        info = _usable_engine()
        health = self.health(job, info["ServerVersion"], info.get("DockerRootDir"))
        if uses_gpus and (health["images_folder"] or "").startswith("/var/snap/"):
            health["found"] += " is a snap, which does not hand out GPUs by --gpus alone"
            health["fix"] = "install Docker from its own packages, or use --runtime process"
        elif "nvidia" in (info.get("Runtimes") or {}) or any(map(which, _GPU_HOOKS)):
            health["found"] += ", with GPU support"
        elif uses_gpus:
            health["found"] += " cannot hand out GPUs"
            health["fix"] = "install the NVIDIA Container Toolkit, and restart Docker"
        return health

    def gpu_options(self, launch: Launch) -> list[str]:
        # Without the inner quotes, Docker splits the list at its commas.
        return [f'--gpus="device={",".join(map(str, launch.gpus))}"']


def _usable_engine() -> DockerInfo:
    """Ask the engine itself what it is, since DOCKER_HOST, a context or a link may lead anywhere."""
    # Unlike `info`, this fails when the engine does not answer.
    version: DockerVersion = json.loads(
        docker("version", "--format", "{{json .}}", timeout_s=ANSWERS_WITHIN_S)
    )
    info: DockerInfo = json.loads(docker("info", "--format", "{{json .}}", timeout_s=ANSWERS_WITHIN_S))
    components = [part["Name"] for part in (version.get("Server") or {}).get("Components") or []]
    if "host" in info or "Podman Engine" in components:  # its command under this name, or its service
        raise BadInput(
            "`docker` is really Podman here, which takes other options for users and GPUs",
            "use --runtime podman",
        )
    if "name=rootless" in (info.get("SecurityOptions") or []):
        raise rootless_docker()
    return info
