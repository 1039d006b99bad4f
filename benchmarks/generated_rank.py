"""One rank of a job from generated_jobs.py."""

import time
from functools import partial

import torch
import torch.distributed as dist

import bpfkit
from benchmarks.generated_jobs import Phase, job_of


class Part:
    """A rank's part in one phase."""

    def __init__(self, phase: Phase, slowness: float) -> None:
        self.phase, self.rank, self.ranks = phase, dist.get_rank(), dist.get_world_size()
        self.compute = partial(time.sleep, phase.compute_ms * slowness / 1000)
        self.buffers = [torch.zeros(2, phase.size // 4).unbind() for _ in range(phase.count)]
        self.run = getattr(self, phase.kind)

    def blocking(self) -> None:
        for own, other in self.buffers:
            self.compute()
            self._collective(own, other, async_op=False)

    def overlapped(self) -> None:
        works = []
        for own, other in self.buffers:
            works.append(self._collective(own, other, async_op=True))
            self.compute()
        for work in works:
            work.wait()

    def pipeline(self) -> None:
        """GPipe: all microbatches forwards, and then all backwards."""
        for direction in (1, -1):
            source, target, works = self.rank - direction, self.rank + direction, []
            for own, other in self.buffers:
                if 0 <= source < self.ranks:
                    dist.recv(other, source)
                self.compute()
                if 0 <= target < self.ranks and self.phase.variant:
                    works.append(dist.isend(own, target))
                elif 0 <= target < self.ranks:
                    dist.send(own, target)
            for work in works:
                work.wait()

    def ring(self) -> None:
        """Pass a block on while working on it, as ring attention does."""
        for own, other in self.buffers:
            posts = [
                partial(dist.isend, own, (self.rank + 1) % self.ranks),
                partial(dist.irecv, other, (self.rank - 1) % self.ranks),
            ]
            works = [post() for post in (reversed(posts) if self.phase.variant else posts)]
            self.compute()
            for work in works:
                work.wait()

    def _collective(self, whole: torch.Tensor, other: torch.Tensor, *, async_op: bool) -> dist.Work:
        share = other[: len(other) // self.ranks]
        call, *arguments = {
            "all_reduce": (dist.all_reduce, whole),
            "all_gather": (dist.all_gather_into_tensor, whole, share),
            "reduce_scatter": (dist.reduce_scatter_tensor, share, whole),
            "broadcast": (dist.broadcast, whole, self.phase.root),
            "all_to_all": (dist.all_to_all_single, other, whole),
        }[self.phase.op]
        return call(*arguments, async_op=async_op)


def main(seed: str) -> None:
    job = job_of(int(seed))
    dist.init_process_group("gloo")
    parts = [Part(phase, job.slowness[dist.get_rank()]) for phase in job.phases]
    weights = torch.zeros(100)
    for _ in bpfkit.steps(range(1000), samples=1):
        for part in parts:
            part.run()
        weights.add_(1)
