"""A rank that another launcher started gives itself the variables and the cores that ours would have."""

from __future__ import annotations

import json
import os
from typing import Any, Mapping

from bpfkit.job import cpus, environment


def adopt() -> None:
    host = json.loads(os.environ["BPFKIT_ADOPT"])
    place = find_place(os.environ, host)
    if place is None:
        return  # this is the launcher, or a tool
    del os.environ["BPFKIT_ADOPT"]
    os.environ.update(environment.for_rank(*place))
    local_rank = place[2]
    if local_rank < len(host["cpus"]):
        cpus.bind(host["cpus"][local_rank])


def find_place(environ: Mapping[str, str], host: Mapping[str, Any]) -> tuple[int, int, int, int] | None:
    """The rank, world size, local rank and local size, from whichever launcher has set them."""
    for names in (
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE"],  # DeepSpeed
        [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
        [f"HOROVOD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    ):
        if all(name in environ for name in names):
            rank, world_size, local_rank, local_size = (int(environ[name]) for name in names)
            return rank, world_size, local_rank, local_size
    if "BYTEPS_LOCAL_RANK" in environ:
        local_rank = int(environ["BYTEPS_LOCAL_RANK"])
        return host["first_rank"] + local_rank, host["world_size"], local_rank, len(host["cpus"])
    return None
