"""Runs `docker` or `podman`, so that the user's contexts and logins apply, and explains their refusals."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput, Problem
from bpfkit.host.slurm_step import is_in_a_step
from bpfkit.host.tools import attempt, which
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.admin import EngineFacts
    from bpfkit.protocol.docker import ContainerState, ImageInspection

MAKE_CDI_SPEC = (
    "with NVIDIA's Container Toolkit, run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
)
# An engine that cannot enforce a limit says one of these, and runs the container all the same.
_LIMIT_IGNORED = ("Limitation discarded", "Resource limits are not supported")


class NoSuchImage(Problem):
    pass


class EngineCli(ABC):
    program: str
    title: str

    @property
    def words(self) -> list[str]:
        """What each of its command lines begins with."""
        return [self.program]

    @abstractmethod
    def facts(self) -> EngineFacts: ...

    @abstractmethod
    def own_refusal(self, said: str) -> Problem | None:
        """Explain a failure that only this engine has."""

    def __call__(self, *arguments: str, env: Mapping[str, str] | None = None, timeout_s: float = 120) -> str:
        if not which(self.program):
            raise Problem(f"{self.title} is not installed", f"install it, or {self.way_round()}")
        output = attempt([*self.words, *arguments], env=env, timeout_s=timeout_s)
        if output.code or any(words in output.err for words in _LIMIT_IGNORED):
            raise self.explain(output.err.strip() or output.text)
        return output.out.strip()

    def explain(self, said: str) -> Problem:
        if "invalid reference format" in said:
            return BadInput(f"that is not the name of an image ({said.splitlines()[0]})")
        if "no such image" in said.lower() or "image not known" in said:
            return NoSuchImage(f"{self.program}: {said}")
        return self.own_refusal(said) or Problem(f"{self.program}: {said}")

    def way_round(self) -> str:
        """Name the other runtimes that this host has."""
        others = [name for name in ("docker", "podman") if name != self.program and which(name)]
        if which("apptainer") or which("singularity"):
            others.append("apptainer")
        return f"use --runtime {' or '.join([*others, 'process'])}"

    def inspect_image(self, name: str) -> ImageInspection | None:
        try:
            inspected: ImageInspection = json.loads(self("image", "inspect", "--", name))[0]
        except NoSuchImage:
            return None
        return inspected

    def inspect_container(self, name: str) -> ContainerState:
        state: ContainerState = json.loads(self("container", "inspect", "--format", "{{json .State}}", name))
        return state


class DockerCli(EngineCli):
    program, title = "docker", "Docker"

    def facts(self) -> EngineFacts:
        return {
            "words": self.words,
            "architecture": self("version", "--format", "{{.Server.Arch}}"),
            "endpoint": self("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"),
            "loads_gzip": True,
        }

    def own_refusal(self, said: str) -> Problem | None:
        is_denied = "permission denied" in said and "docker.sock" in said
        is_down = (
            "Cannot connect to the Docker daemon" in said or "failed to connect to the docker API" in said
        )
        if (is_denied or is_down) and _has_rootless_socket():  # its DOCKER_HOST is not set in this login
            return rootless_docker()
        if is_denied:
            user = user_name(os.geteuid())
            return Problem(
                f"{user} may not use Docker",
                f"ask for `sudo usermod -aG docker {user}` and log in afresh with `bpfkit doctor`, "
                f"or {self.way_round()}",
            )
        if is_down:
            return Problem(
                "Docker is not running", f"start it with `sudo systemctl start docker`, or {self.way_round()}"
            )
        if "could not select device driver" in said or "failed to discover GPU vendor" in said:
            return Problem(
                "Docker cannot hand out GPUs", "install the NVIDIA Container Toolkit, and restart Docker"
            )
        return None


class PodmanCli(EngineCli):
    program, title = "podman", "Podman"

    @property
    def words(self) -> list[str]:
        # Slurm brings the login host's session along, and Podman fails on one that is not here.
        session = os.environ.get("XDG_RUNTIME_DIR")
        is_stale = session and not os.path.isdir(session)
        if not is_stale and not is_in_a_step():
            return [self.program]
        # Where it reaches the user's systemd, it moves out of the step's cgroup, whatever its options say.
        unset = ["-u", "XDG_RUNTIME_DIR"] if is_stale else []
        return ["env", *unset, "DBUS_SESSION_BUS_ADDRESS=unix:path=/dev/null", self.program]

    def facts(self) -> EngineFacts:
        return {
            "words": self.words,
            "architecture": self("info", "--format={{.Host.Arch}}"),
            "endpoint": None,
            "loads_gzip": False,  # 4.3 can lose the end of a compressed archive
        }

    def own_refusal(self, said: str) -> Problem | None:
        last = said.rpartition("\n")[2]
        if "unresolvable CDI devices" in said:
            return Problem(f"Podman cannot hand out these GPUs ({last})", MAKE_CDI_SPEC)
        if "catatonit" in said or "container-init binary" in said:
            return Problem(f"Podman has no init for its containers ({last})", "install catatonit")
        if any(words in said for words in ("newuidmap", "subuid", "insufficient UIDs")):
            return Problem(f"rootless Podman cannot map its users ({last})", ask_for_ids())
        return None


docker, podman = DockerCli(), PodmanCli()


def ask_for_ids() -> str:
    user = user_name(os.geteuid())
    return f"ask for newuidmap, and for ranges for {user} in /etc/subuid and /etc/subgid"


def rootless_docker() -> Problem:
    return BadInput(
        "this Docker is rootless: its host network is a private one, so other hosts could not reach the job",
        "use --runtime podman or --runtime apptainer, which need no root either, or --runtime process",
    )


def _has_rootless_socket() -> bool:
    places = (os.environ.get("XDG_RUNTIME_DIR"), f"/run/user/{os.geteuid()}", "~/.docker/run")
    return any(os.path.exists(os.path.expanduser(f"{place}/docker.sock")) for place in places if place)
