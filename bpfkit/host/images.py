"""What a host's engine holds, and where it listens."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput
from bpfkit.host.docker_cli import EngineCli, docker
from bpfkit.host.jobs.spec import job_on
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.runtimes._engine import Engine

if TYPE_CHECKING:
    from bpfkit.protocol.admin import (
        EngineFacts,
        EngineRequest,
        FoundImage,
        ImageIdentity,
        ImageRequest,
        TagRequest,
    )
    from bpfkit.protocol.docker import ImageInspection
    from bpfkit.protocol.hosts import HostSettings

_SETTINGS = ("Env", "Cmd", "Entrypoint", "WorkingDir", "User")


def describe_engine(host: HostSettings, request: EngineRequest) -> EngineFacts:
    return _cli(host, request).facts()


def find_image(host: HostSettings, request: ImageRequest) -> FoundImage:
    return {"image": identify(_cli(host, request), request["image"])}


def tag_image(host: HostSettings, request: TagRequest) -> FoundImage:
    _cli(host, request)("image", "tag", "--", request["id"], request["image"])
    return find_image(host, request)


def _cli(host: HostSettings, request: EngineRequest) -> EngineCli:
    runtime = RUNTIMES[job_on(host, {"runtime": request["runtime"]}).runtime]
    if isinstance(runtime, Engine):
        return runtime.cli
    if runtime.is_container:
        raise BadInput(
            f"the runtime {runtime.name} keeps no images to build on or to push to",
            "build where there is Docker or Podman, `save -o FILE` the image into a folder that the hosts "
            "share, and use --image docker-archive:FILE",
        )
    return docker


def identify(cli: EngineCli, name: str) -> ImageIdentity | None:
    inspected = cli.inspect_image(name)
    return identity_of(inspected) if inspected else None


def identity_of(inspected: ImageInspection) -> ImageIdentity:
    """Digest an image's content. Docker's two image stores give one image different ids."""
    config = inspected.get("Config") or {}
    parts = [inspected["RootFS"].get("Layers"), *(config.get(key) or None for key in _SETTINGS)]
    return {
        "id": inspected["Id"],
        "content": hashlib.sha256(json.dumps(parts).encode()).hexdigest(),
        "architecture": inspected["Architecture"],
        "created": inspected.get("Created") or "1970-01-01T00:00:00Z",
        "bytes": inspected["Size"],
    }
