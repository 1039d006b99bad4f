"""A host as the queue sees it: what it offers, and what of that is to be had."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bpfkit.common import defaults
from bpfkit.config.host import Host, Slots
from bpfkit.host.runtimes import RUNTIMES, Runtime
from bpfkit.protocol.jobs import JobSpec
from bpfkit.protocol.queue import Survey
from bpfkit.remote.replies import Replies
from bpfkit.sched.capacity import SLACK, Server, Share
from bpfkit.sched.queue.entries import Seat
from bpfkit.sched.queue.store import Standing

GB = 1 << 30
# The rest of a host's memory is for the system.
_MEMORY_FOR_JOBS = 0.9
_NO_SLOTS = "it has no GPU to offer; to run ranks on its CPUs, set bpfkit_slots or serve with --slots N"


class Offer(NamedTuple):
    """What a host has for jobs. Where it has no GPUs, a slot is a rank on its CPUs."""

    slots: tuple[int, ...]
    cores: float
    memory_gb: float
    has_gpus: bool
    cores_present: int


def offer_of(survey: Survey, declared: Slots | None) -> Offer:
    """Work out a host's offer from what was declared, and else from what was found.

    A part of a host's GPUs comes with the same part of its cores and memory.
    """
    gpus = survey["gpus"]
    if declared:
        gpus = gpus[: declared.gpus]
    slots = range(declared.gpus) if declared and not survey["gpus"] else gpus
    part = len(gpus) / survey["gpus_present"] if gpus else 1.0
    cores = survey["cores"] * part
    memory_bytes = survey["memory_bytes"] * _MEMORY_FOR_JOBS * part
    if declared:
        cores = declared.cpus or cores
        memory_bytes = declared.memory_bytes or memory_bytes
    return Offer(tuple(slots), cores, memory_bytes / GB, bool(gpus), survey["cores"])


@dataclass
class Machine:
    host: Host
    standing: Standing = "joined"
    offer: Offer | None = None
    # Why it takes no job at present.
    problem: str | None = "it has not answered yet"
    # The GPUs on which something runs that the queue did not start, and whose that is.
    strangers: dict[int, str] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.standing == "joined" and self.problem is None

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.host.runtime or defaults.RUNTIME]

    def update(self, surveys: Replies[Survey], ours: Collection[int]) -> None:
        """Take in the host's reply to a survey. `ours` are the GPUs that the queue's own jobs hold."""
        if survey := surveys.ok.get(self.host.name):
            self.offer = offer_of(survey, self.host.slots)
            self.problem = None if self.offer.slots else _NO_SLOTS
            self.strangers = {gpu: user for gpu, user in survey["users"] if gpu not in ours}
        else:
            self.problem = str(surveys.failed[self.host.name])

    def whole(self) -> Server:
        """Describe the host to the core as it would be with nothing in the way."""
        if self.offer is None:
            return Server(self.host.name, 0, 0.0, 0.0)
        return Server(self.host.name, len(self.offer.slots), self.offer.cores, self.offer.memory_gb)

    def server(self, seats: Sequence[Seat]) -> Server:
        """Describe the host to the core, without the GPUs that strangers hold.

        A stranger's GPU goes with its share of the cores and memory, so that the fair share stays.
        """
        name, gpus, cores, memory_gb, _ = self.whole()
        left = len(self.free(seats)) + sum(len(seat.slots) for seat in seats)
        part = min(left / gpus, 1.0) if gpus else 0.0
        return Server(name, min(left, gpus), cores * part, memory_gb * part, drained=not self.is_open)

    def free(self, seats: Sequence[Seat]) -> list[int]:
        if self.offer is None:
            return []
        taken = {slot for seat in seats for slot in seat.slots} | self.strangers.keys()
        return [slot for slot in self.offer.slots if slot not in taken]

    def seat(self, share: Share, seats: Sequence[Seat]) -> Seat | None:
        """Choose the GPUs for a share. Returns None while `seats` still hold some of what it needs."""
        whole = self.whole()
        free = self.free(seats)
        if (
            share.gpus > len(free)
            or share.cores + sum(seat.cores for seat in seats) > whole.cores + SLACK
            or share.memory_gb + sum(seat.memory_gb for seat in seats) > whole.memory_gb + SLACK
        ):
            return None
        return Seat(share.server, _neighbours(free, share.gpus), share.cores, share.memory_gb)

    def allocation(self, seat: Seat) -> JobSpec:
        """Put a seat in the keys of a host's job. Not every runtime can hold it to cores and memory."""
        assert self.offer is not None
        gpus: JobSpec = {"gpus": list(seat.slots) if self.offer.has_gpus else [], "nproc": len(seat.slots)}
        if not self.runtime.sets_limits:
            return gpus
        cores = max(round(min(seat.cores, self.offer.cores_present), 2), 0.01)  # Docker refuses others
        return {**gpus, "cpus": cores, "memory_bytes": int(seat.memory_gb * GB)}


def _neighbours(free: Collection[int], count: int) -> tuple[int, ...]:
    """Choose GPUs that lie close together: an aligned block, if one is free.

    GPUs 2 and 3 share a switch or a bridge where 1 and 2 do not.
    """
    blocks = (tuple(range(first, first + count)) for first in free if first % count == 0)
    return next((block for block in blocks if set(block) <= set(free)), tuple(free)[:count])
