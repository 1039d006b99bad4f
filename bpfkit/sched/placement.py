"""Stage 4: which servers a job goes to."""

from collections.abc import Iterable

from bpfkit.sched.capacity import SLACK
from bpfkit.sched.demand import Demand
from bpfkit.sched.layout import Layout, Placement, Spots


class FirstFit:
    """As many GPUs as possible from each server in turn."""

    def find(self, gpus: int, demand: Demand, layout: Layout) -> Spots | None:
        if gpus > 1:
            return _gather(gpus, demand, layout, layout.open)
        # Most jobs have one GPU, and a simulation spends most of its time here.
        for server in layout.open:
            if (
                demand.cores_on[server] <= layout.cores[server] + SLACK
                and demand.memory_gb_on[server] <= layout.memory_gb[server] + SLACK
            ):
                return ((server, 1),)
        return None


class Consolidated:
    """The fullest server that holds the whole job, or else as few servers as possible."""

    def find(self, gpus: int, demand: Demand, layout: Layout) -> Spots | None:
        for server in sorted(layout.open, key=layout.gpus.__getitem__):
            if layout.room(server, demand) >= gpus:
                return ((server, gpus),)
        return _gather(gpus, demand, layout, sorted(layout.open, key=lambda at: -layout.room(at, demand)))


class Scattered:
    """One GPU at a time from each server, the emptiest first."""

    def find(self, gpus: int, demand: Demand, layout: Layout) -> Spots | None:
        room = {at: layout.room(at, demand) for at in sorted(layout.open, key=lambda at: -layout.gpus[at])}
        if sum(room.values()) < gpus:
            return None
        taken: dict[int, int] = {}
        while gpus:
            for server in [at for at in room if room[at] > taken.get(at, 0)][:gpus]:
                taken[server] = taken.get(server, 0) + 1
                gpus -= 1
        return tuple(taken.items())


def _gather(gpus: int, demand: Demand, layout: Layout, servers: Iterable[int]) -> Spots | None:
    """Take as many GPUs as possible from each of these servers in turn."""
    spots = []
    for server in servers:
        if taken := min(layout.room(server, demand), gpus):
            spots.append((server, taken))
            gpus -= taken
            if not gpus:
                return tuple(spots)
    return None


PLACEMENTS: dict[str, type[Placement]] = {
    "first-fit": FirstFit,
    "consolidated": Consolidated,
    "scattered": Scattered,
}
