"""The names by which the Container Device Interface knows a host's GPUs."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.errors import Problem
from bpfkit.host.docker_cli import MAKE_CDI_SPEC

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import GpuIdentity

_KIND = "nvidia.com/gpu"
_FOLDERS = ("/etc/cdi", "/var/run/cdi")


def known_names() -> set[str]:
    files = (f"{folder}/{name}" for folder in _FOLDERS for name in list_folder(folder))
    specs = (read_if_there(file) for file in files if file.endswith((".yaml", ".json")))
    return {name for spec in specs for name in names_in(spec)}


def names_in(spec: str) -> list[str]:
    """List the GPUs in a spec, which is YAML or JSON. A host has no parser for the first."""

    def values_of(key: str) -> list[str]:
        return re.findall(rf"""\b{key}"?\s*:\s*["']?([\w.:/-]+)""", spec)

    return values_of("name") if _KIND in values_of("kind") else []


def devices(gpus: Sequence[GpuIdentity], known: Collection[str], *, may_be_renumbered: bool) -> list[str]:
    """Name GPUs by their UUIDs. Older toolkits list only indexes, which are those of the whole host."""
    if not known:
        raise Problem("Podman cannot hand out GPUs, as /etc/cdi has no CDI spec for them", MAKE_CDI_SPEC)
    by_uuid = may_be_renumbered or any(name.startswith("GPU-") for name in known)
    names = [gpu["uuid"] if by_uuid else str(gpu["index"]) for gpu in gpus]
    if unknown := [name for name in names if name not in known]:
        raise Problem(f"the CDI spec is out of date: it lacks the GPU {unknown[0]}", MAKE_CDI_SPEC)
    return [f"{_KIND}={name}" for name in names]
