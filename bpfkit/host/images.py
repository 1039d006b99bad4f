"""What a host's Docker engine holds, and where it listens."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING

from bpfkit.host.docker_cli import EngineCli, docker

if TYPE_CHECKING:
    from bpfkit.protocol.admin import EngineFacts, FoundImage, ImageIdentity, ImageRequest, TagRequest
    from bpfkit.protocol.docker import ImageInspection
    from bpfkit.protocol.hosts import HostSettings, Nothing

_SETTINGS = ("Env", "Cmd", "Entrypoint", "WorkingDir", "User")


def describe_engine(host: HostSettings, request: Nothing) -> EngineFacts:
    return {
        "architecture": docker("version", "--format", "{{.Server.Arch}}"),
        "endpoint": docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"),
    }


def find_image(host: HostSettings, request: ImageRequest) -> FoundImage:
    return {"image": identify(docker, request["image"])}


def tag_image(host: HostSettings, request: TagRequest) -> FoundImage:
    docker("image", "tag", "--", request["id"], request["image"])
    return find_image(host, request)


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
