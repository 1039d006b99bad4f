"""Two accounts of a step's samples: what the samplers gave out, and what the models were trained on.

Neither is enough alone. A script may skip batches or use them twice, and a tensor's first dimension may be
time or channels. So a step has a count only where the two agree.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter, defaultdict
from typing import Any, Iterator, Mapping, NamedTuple

_DEEPEST = 3
_MOST_WASTEFUL_STEPS = 2  # in a row; after that, the other batches may be trained on out of our sight


def arrays_in(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        if depth > 0:
            for item in value:
                yield from arrays_in(item, depth - 1)
        return
    try:
        if type(value.shape[0]) is int:  # and no symbol, as while a model is being exported
            yield value
    except (AttributeError, LookupError, TypeError, RuntimeError):  # no array, a scalar, or ragged
        return


class StepWork(NamedTuple):
    samples: int | None  # if the two accounts agree
    passes: int  # backward
    fed: int  # the sizes of the batches that were drawn last before those passes, added up


class SampleAccounts:
    def __init__(self) -> None:
        self._drawn: list[int] = []  # the sizes of this step's batches
        self._ahead: list[int] = []  # those that the step before drew and left, as a prefetcher does
        self._latest_id, self._latest_size = 0, 0
        self._rows: dict[int, list[int]] = defaultdict(list)  # of each forward pass, by model
        self._inputs: dict[int, tuple[Any, int]] = {}  # each model's last, and its version
        self._looped: int | None = None
        self._passes = self._fed = self._wasteful_steps = 0

    def drawn(self, batch: object, size: int) -> None:
        lengths = {array.shape[0] for array in arrays_in(batch)}
        is_whole = not lengths or size in lengths or (isinstance(batch, list) and len(batch) == size)
        self._drawn.append(size if is_whole else 0)  # its collator may have dropped samples
        self._latest_id, self._latest_size = id(batch), size

    def looped(self, batch: object) -> None:
        """Take the batch of `bpfkit.steps`, by which the script says that this step trains on it."""
        first = next(arrays_in(batch), None)
        if id(batch) == self._latest_id and first is not None and first.shape[0] == self._latest_size:
            self._looped = self._latest_size

    def forwarded(self, model: object, inputs: object) -> None:
        first = next(arrays_in(inputs), None)
        if first is None:
            return
        version = 0
        with contextlib.suppress(AttributeError, RuntimeError):  # NumPy, or a tensor of inference mode
            version = first._version  # which rises when a buffer is filled anew
        last, last_version = self._inputs.get(id(model), (None, None))
        if last is None or last() is not first or last_version != version:
            self._inputs[id(model)] = weakref.ref(first), version
            self._rows[id(model)].append(first.shape[0])

    def passed_backward(self) -> None:
        self._passes += 1
        self._fed += self._latest_size

    def take(self) -> StepWork:
        """Close the step, and begin the next."""
        matches = list(filter(None, map(self._batches_of, self._rows.values())))
        counts = {sum(used) for used in matches}
        is_wasteful = sum(self._drawn) > max(counts, default=0)
        self._wasteful_steps = self._wasteful_steps + 1 if is_wasteful else 0
        agreed = counts.pop() if len(counts) == 1 and self._wasteful_steps <= _MOST_WASTEFUL_STEPS else None
        looped = self._looped if len(self._drawn) == 1 else None
        work = StepWork(agreed or looped, self._passes, self._fed)

        used_of_drawn = Counter(matches[0] if matches else ()) - Counter(self._ahead)
        self._ahead, self._drawn = list((Counter(self._drawn) - used_of_drawn).elements()), []
        self._rows.clear()
        self._inputs.clear()
        self._looped, self._passes, self._fed = None, 0, 0
        return work

    def _batches_of(self, rows: list[int]) -> list[int]:
        """Find the batches that a model's forward passes have taken, if their sizes bear that out."""
        if len(rows) > self._passes:  # some may not have been trained on
            return []
        if sum(rows) == sum(self._drawn):
            return self._drawn
        at_hand = self._ahead + self._drawn
        if not Counter(rows) - Counter(at_hand):
            return rows
        return [sum(rows)] if sum(rows) in at_hand else []  # one batch, in microbatches
