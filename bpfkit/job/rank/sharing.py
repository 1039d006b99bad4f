"""What a rank shows of how the job's ranks divide a batch between them."""

from __future__ import annotations

import contextlib
import zlib
from dataclasses import dataclass

from bpfkit.job.rank.samples import arrays_in

_VALUES_IN_A_DIGEST = 4096


@dataclass
class Sharing:
    has_optimizer: bool = False
    replicas: int | None = None  # how many ranks a data-parallel wrapper says have batches of their own
    mesh_size: int | None = None  # the most ranks that one parameter is spread over
    sharded_over: int = 1  # how many of those FSDP accounts for
    stage: int | None = None  # the earliest stage of a torch pipeline that it runs
    has_sent: bool = False  # whether it has sent a tensor to one other rank
    first_batch: int | None = None  # a digest, which is 0 if the batch cannot be read

    def saw_batch(self, batch: object) -> None:
        if self.first_batch is None:
            self.first_batch = _digest(batch)


def _digest(batch: object) -> int:
    digest = 0
    for array in arrays_in(batch):
        # Not JAX's arrays: reading a sharded one is a collective.
        if type(array).__module__ in ("torch", "numpy"):
            with contextlib.suppress(RuntimeError, TypeError):  # it has no values, or they are sparse
                values = array.reshape(-1)
                spread = values[:: len(values) // _VALUES_IN_A_DIGEST + 1]
                digest = zlib.crc32(repr(spread.tolist()).encode(), digest)
    return digest
