"""What a host's Docker engine holds, and where it listens."""

from __future__ import annotations

import hashlib
import json

from bpfkit.host.base import Json, Problem
from bpfkit.host.jobs.containers import docker

_SETTINGS = ("Env", "Cmd", "Entrypoint", "WorkingDir", "User")


def identity(inspected: Json) -> Json:
    """Docker's two image stores give one image different ids, so images are compared by `content`."""
    config = inspected.get("Config") or {}
    parts = [inspected["RootFS"].get("Layers"), *(config.get(key) or None for key in _SETTINGS)]
    return {
        "id": inspected["Id"],
        "content": hashlib.sha256(json.dumps(parts).encode()).hexdigest(),
        "architecture": inspected["Architecture"],
        "created": inspected.get("Created") or "1970-01-01T00:00:00Z",
        "bytes": inspected["Size"],
    }


def describe(name: str) -> Json | None:
    try:
        return identity(json.loads(docker("image", "inspect", "--", name))[0])
    except Problem as problem:
        if "no such image" in str(problem).lower():
            return None
        raise


def describe_engine(request: Json) -> Json:
    return {
        "architecture": docker("version", "--format", "{{.Server.Arch}}"),
        "endpoint": docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"),
    }


def find_image(request: Json) -> Json:
    return {"image": describe(request["image"])}


def tag_image(request: Json) -> Json:
    docker("image", "tag", "--", request["id"], request["image"])
    return find_image(request)
