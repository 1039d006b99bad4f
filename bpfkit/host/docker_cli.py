"""Runs the `docker` command, so that the user's contexts and logins apply, and explains its refusals."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput, Problem
from bpfkit.host.tools import attempt, which
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.docker import ContainerState, ImageInspection


class NoSuchImage(Problem):
    pass


def docker(*arguments: str, env: Mapping[str, str] | None = None, timeout_s: float = 120) -> str:
    if not which("docker"):
        raise Problem("Docker is not installed", "install it, or use --runtime process")
    output = attempt(["docker", *arguments], env=env, timeout_s=timeout_s)
    if output.code or "Limitation discarded" in output.err:
        raise explain(output.err.strip() or output.text)
    return output.out.strip()


def explain(said: str) -> Problem:
    if "permission denied" in said and "docker.sock" in said:
        user = user_name(os.geteuid())
        return Problem(
            f"{user} may not use Docker",
            f"ask for `sudo usermod -aG docker {user}` and log in afresh with `bpfkit doctor`, "
            "or use --runtime process",
        )
    if "Cannot connect to the Docker daemon" in said or "failed to connect to the docker API" in said:
        return Problem(
            "Docker is not running", "start it with `sudo systemctl start docker`, or use --runtime process"
        )
    if "could not select device driver" in said or "failed to discover GPU vendor" in said:
        return Problem(
            "Docker cannot hand out GPUs", "install the NVIDIA Container Toolkit, and restart Docker"
        )
    if "invalid reference format" in said:
        return BadInput(f"that is not the name of an image ({said.splitlines()[0]})")
    if "no such image" in said.lower():
        return NoSuchImage(f"docker: {said}")
    return Problem(f"docker: {said}")


def inspect_image(name: str) -> ImageInspection | None:
    try:
        inspected: ImageInspection = json.loads(docker("image", "inspect", "--", name))[0]
    except NoSuchImage:
        return None
    return inspected


def inspect_container(name: str) -> ContainerState:
    state: ContainerState = json.loads(docker("container", "inspect", "--format", "{{json .State}}", name))
    return state
