"""What a rank shows of how the job's ranks divide the model and the batches between them."""

from __future__ import annotations

import contextlib
import zlib
from dataclasses import dataclass

from bpfkit.job.rank.samples import arrays_in

_VALUES_IN_A_DIGEST = 4096


@dataclass
class Sharing:
    trained_bytes: int = 0  # of the parameters that its optimizers update
    is_replica: bool = False  # its model is wrapped in DDP or FSDP
    splits_tensors: bool = False  # as in tensor parallelism
    has_sent: bool = False  # a tensor to one other rank, as a pipeline's stage does
    # Digests of what it first trained on.
    indices: int | None = None
    batch: int | None = None
    inputs: int | None = None
    has_own_collator: bool = False  # which may give ranks different parts of the same samples


def digest(value: object, start: int | None = None) -> int | None:
    """Digest the values of arrays, going on from `start`. None if there are none that can be read."""
    for array in arrays_in(value):
        # Not JAX's arrays or DTensors: reading a sharded one is a collective.
        if type(array).__module__ in ("torch", "numpy"):
            with contextlib.suppress(RuntimeError, TypeError):  # it has no values, or they are sparse
                values = array.reshape(-1)
                spread = values[:: len(values) // _VALUES_IN_A_DIGEST + 1]
                start = zlib.crc32(repr(spread.tolist()).encode(), start or 0)
    return start
