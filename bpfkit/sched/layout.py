"""A cluster being filled: who holds what, and what is still free."""

from functools import lru_cache
from typing import Protocol

from bpfkit.sched.capacity import Capacity, Grant, Share
from bpfkit.sched.demand import Demand, fit_split, gpus_fed
from bpfkit.sched.job import Job

# Where a job goes: pairs of a server's index and a number of GPUs.
Spots = tuple[tuple[int, int], ...]


class Placement(Protocol):
    def find(self, gpus: int, demand: Demand, layout: "Layout") -> Spots | None:
        """Find servers for all of `gpus`, or return None. This changes nothing."""


class Layout:
    """The grants so far. `gpus`, `cores` and `memory_gb` are what is still free, by server index."""

    __slots__ = ("cluster", "cores", "fixed", "gpus", "grants", "memory_gb", "open", "placement", "residents")

    def __init__(self, cluster: Capacity, placement: Placement) -> None:
        self.cluster = cluster
        self.placement = placement
        self.gpus = [server.gpus for server in cluster.servers]
        self.cores = [server.cores for server in cluster.servers]
        self.memory_gb = [server.memory_gb for server in cluster.servers]
        self.open = list(range(len(cluster.servers)))  # The servers with a free GPU.
        self.residents: list[tuple[Job, ...]] = [()] * len(cluster.servers)
        self.grants: dict[Job, Grant] = {}
        self.fixed: frozenset[Job] = frozenset()  # Jobs whose cores and memory must not change.

    def copy(self) -> "Layout":
        twin = object.__new__(Layout)
        twin.cluster = self.cluster
        twin.placement = self.placement
        twin.fixed = self.fixed
        twin.gpus = self.gpus.copy()
        twin.cores = self.cores.copy()
        twin.memory_gb = self.memory_gb.copy()
        twin.open = self.open.copy()
        twin.residents = self.residents.copy()
        twin.grants = self.grants.copy()
        return twin

    def room(self, server: int, demand: Demand) -> int:
        """Count the GPUs that the server can give at this demand."""
        free = self.gpus[server], self.cores[server], self.memory_gb[server]
        return gpus_fed(*free, demand.cores_on[server], demand.memory_gb_on[server])

    def place(self, job: Job, demand: Demand) -> bool:
        """Give the job servers, if the placement finds any. Returns whether it did."""
        if job.split:
            spots = fit_split(job.split, {server: self.room(server, demand) for server in self.open})
        else:
            spots = self.placement.find(job.gpus, demand, self)
        if spots is None:
            return False
        self.give(job, _grant(self.cluster, demand, spots))
        return True

    def give(self, job: Job, grant: Grant) -> None:
        self.grants[job] = grant
        for name, gpus, cores, memory_gb in grant.shares:
            server = self.cluster.index.get(name)
            if server is None:  # Drained.
                continue
            self.gpus[server] -= gpus
            self.cores[server] -= cores
            self.memory_gb[server] -= memory_gb
            self.residents[server] += (job,)
            if self.gpus[server] <= 0 < self.gpus[server] + gpus:
                self.open.remove(server)

    def cut_back(self, job: Job) -> None:
        """Shrink the job to the fair share on all its servers, if it has more and may be changed."""
        if job in self.fixed or job.states_demand:
            return
        held = self.grants[job].shares
        shrunk = _within_fair_share(self.cluster, held)
        if shrunk.shares == held:
            return
        self.grants[job] = shrunk
        for before, after in zip(held, shrunk.shares, strict=True):
            server = self.cluster.index[before.server]
            self.cores[server] += before.cores - after.cores
            self.memory_gb[server] += before.memory_gb - after.memory_gb


@lru_cache(maxsize=16384)
def _grant(cluster: Capacity, demand: Demand, spots: Spots) -> Grant:
    shares = tuple(
        Share(cluster.servers[at].name, gpus, demand.cores_on[at] * gpus, demand.memory_gb_on[at] * gpus)
        for at, gpus in spots
    )
    return Grant(shares, demand.speed, demand.cut_back)


@lru_cache(maxsize=16384)
def _within_fair_share(cluster: Capacity, shares: tuple[Share, ...]) -> Grant:
    def shrink(share: Share) -> Share:
        server = cluster.index.get(share.server)
        if server is None:
            return share
        return share._replace(
            cores=min(share.cores, cluster.fair_cores[server] * share.gpus),
            memory_gb=min(share.memory_gb, cluster.fair_memory_gb[server] * share.gpus),
        )

    return Grant(tuple(map(shrink, shares)), cut_back=True)
