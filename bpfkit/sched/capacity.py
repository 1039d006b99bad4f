"""Servers, and the parts of them that a job holds."""

from collections.abc import Iterable
from typing import NamedTuple

# Cores and gigabytes are divided and added up again, so they are compared with this much slack.
SLACK = 1e-6


class Server(NamedTuple):
    """A machine as the core sees it. A drained one keeps the jobs that it has and takes no new ones."""

    name: str
    gpus: int
    cores: float
    memory_gb: float
    drained: bool = False


class Share(NamedTuple):
    """What a job holds on one server."""

    server: str
    gpus: int
    cores: float
    memory_gb: float


class Grant(NamedTuple):
    """All that a job holds. Its speed is 1 at the fair share of cores and memory."""

    shares: tuple[Share, ...]
    speed: float = 1.0
    cut_back: bool = False


class Capacity:
    """The servers that take new jobs. Build a new one when a server joins, leaves or is drained."""

    def __init__(self, servers: Iterable[Server]) -> None:
        self.servers = tuple(server for server in servers if server.gpus and not server.drained)
        self.index = {server.name: position for position, server in enumerate(self.servers)}
        self.gpus = sum(server.gpus for server in self.servers)
        self.cores = sum(server.cores for server in self.servers)
        self.memory_gb = sum(server.memory_gb for server in self.servers)
        # Each server's fair share for one GPU.
        self.fair_cores = tuple(server.cores / server.gpus for server in self.servers)
        self.fair_memory_gb = tuple(server.memory_gb / server.gpus for server in self.servers)
        # The fair share that a job can count on wherever it lands. Speeds are relative to it.
        self.least_cores = min(self.fair_cores, default=0.0)
        self.least_memory_gb = min(self.fair_memory_gb, default=0.0)

    def __repr__(self) -> str:
        return f"Capacity({self.servers!r})"
