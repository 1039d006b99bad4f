"""A rank that another launcher started gives itself the variables and the cores that ours would have."""

from __future__ import annotations

import json
import os
from typing import Mapping, NamedTuple

from bpfkit.job import cpus, environment


class RankPlace(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    local_size: int


def adopt() -> None:
    """Give this process its rank's variables and cores, if it is a rank."""
    host: environment.HostRanks = json.loads(os.environ["BPFKIT_ADOPT"])
    place = find_place(os.environ, host)
    if place is None:
        return  # this is the launcher, or a tool
    del os.environ["BPFKIT_ADOPT"]
    os.environ.update(environment.for_rank(*place))
    if place.local_rank < len(host["cpus"]):
        cpus.bind(host["cpus"][place.local_rank])


def find_place(environ: Mapping[str, str], host: environment.HostRanks) -> RankPlace | None:
    """Read this process's place from the variables of whichever launcher started it."""
    for names in (
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE"],  # DeepSpeed
        [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
        ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],  # MPICH
        [f"HOROVOD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    ):
        if all(name in environ for name in names):
            return RankPlace._make(int(environ[name]) for name in names)
    if "BYTEPS_LOCAL_RANK" in environ:
        local_rank = int(environ["BYTEPS_LOCAL_RANK"])
        return RankPlace(host["first_rank"] + local_rank, host["world_size"], local_rank, len(host["cpus"]))
    return None
