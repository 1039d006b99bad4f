"""`bpfkit.steps`: a training loop says itself where its steps are."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Callable, Iterable, Iterator, TypeVar

from bpfkit.job.rank import recorder
from bpfkit.job.rank.checkpoints import Checkpoints
from bpfkit.job.rank.preemption import Preemption
from bpfkit.job.rank.resuming import Hook, Resumable
from bpfkit.job.rank.sharing import digest
from bpfkit.job.writing import harmless

Batch = TypeVar("Batch")


def steps(
    loader: Iterable[Batch],
    *,
    samples: int | Callable[[Batch], int] | None = None,
    tokens: int | Callable[[Batch], int] | None = None,
    checkpoint: Callable[[Path], object] | None = None,
    restore: Callable[[Path], object] | None = None,
) -> Iterator[Batch]:
    """Yield the batches of `loader`, and record each pass of the loop as one step.

    The count goes on from one loop to the next, so call it once an epoch. When the run has had its
    `--steps`, the loop raises `SystemExit(0)`. Outside a bpfkit job this is `iter(loader)`.

    Args:
        samples: This rank's samples in a step, or a function from the batch to that. It is needed unless
            the batches come from a torch `DataLoader`.
        tokens: The tokens in those samples, as a number or a function. Count a sample's whole, even if
            other ranks work on it too.
        checkpoint: Serves `--checkpoint-every`, and lets the queue preempt the job. All ranks call it after
            the same step, with a folder in which to save the model and the optimizer.
        restore: Called on all ranks with the folder of those files, when the job resumes. The loops
            then go on at the first batch that had not been trained on.
    """
    if restore is not None and checkpoint is None:
        raise TypeError("steps() got `restore` without `checkpoint`, so there would be nothing to restore")
    record = recorder.current()
    if record is None:
        return iter(loader)
    record.explicit = True

    def measure(batch: Batch) -> list[int | None]:
        return [count(batch) if callable(count) else count for count in (samples, tokens)]

    return _recorded(record, loader, measure, checkpoint, restore)


def _recorded(
    record: recorder.Recorder,
    loader: Iterable[Batch],
    measure: Callable[[Batch], list[int | None]],
    checkpoint: Hook | None,
    restore: Hook | None,
) -> Iterator[Batch]:
    resumable = _resumable(record) if checkpoint else None
    batches = resumable.batches(loader, restore) if resumable else iter(loader)
    record.begin_step()
    record.restart_clock()  # what ran between two loops is no part of a step
    for batch in batches:
        counts = measure(batch)
        _note_batch(record, batch)
        record.begin_work()
        yield batch
        record.end_step(*(int(count) if count else None for count in counts))
        if resumable and checkpoint:
            resumable.after_step(loader, checkpoint)
        record.begin_step()
    record.end_loop()


@functools.lru_cache(maxsize=None)
def _resumable(record: recorder.Recorder) -> Resumable | None:
    if "BPFKIT_VOTE_PORT" in os.environ:
        return Preemption(record)
    return Checkpoints(record) if "BPFKIT_SAVING" in os.environ else None


@harmless
def _note_batch(record: recorder.Recorder, batch: object) -> None:
    record.samples.looped(batch)
    if record.count == 0:
        record.sharing.batch = digest(batch)
