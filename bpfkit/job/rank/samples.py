"""How many samples a batch holds, and how many a step has trained on."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Iterator, Mapping

_DEEPEST = 3


def count_samples(batch: object) -> int | None:
    """Give the first dimension that all of a batch's arrays share. None if they differ, or there are none."""
    sizes = {int(array.shape[0]) for array in arrays_in(batch)}
    return sizes.pop() if len(sizes) == 1 else None


def arrays_in(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        if depth > 0:
            for item in value:
                yield from arrays_in(item, depth - 1)
        return
    try:
        int(value.shape[0])
    except (AttributeError, LookupError, TypeError, RuntimeError):  # no array, a scalar, or ragged
        return
    yield value


class LoaderTally:
    """The samples that data loaders have given in a step, without those of a validation."""

    def __init__(self) -> None:
        self._drawn: dict[Hashable, int] = {}  # the loader that was drawn from last comes last
        self._previous: dict[Hashable, int] = {}

    def add(self, loader: Hashable, samples: int) -> None:
        self._drawn[loader] = self._drawn.pop(loader, 0) + samples

    def take(self) -> int:
        """Count the loaders that also fed the step before, or else the one that was drawn from last."""
        drawn = self._drawn
        regular = [samples for loader, samples in drawn.items() if loader in self._previous]
        self._previous, self._drawn = drawn, {}
        return sum(regular or list(drawn.values())[-1:])


class StepSamples:
    """The accounts of a step's samples that the hooks keep."""

    def __init__(self) -> None:
        self.piped = 0
        self.accelerated = LoaderTally()  # Accelerate draws from torch's loader a batch ahead
        self.loaded = LoaderTally()
        self.forwarded: Counter[Hashable] = Counter()

    def take(self) -> int | None:
        """Give the account that is nearest to the truth, and begin the next step's."""
        # A model that sees the batch twice, as a GAN's discriminator does, has not doubled it.
        forwarded = min(filter(None, self.forwarded.values()), default=0)
        accounts = [self.piped, self.accelerated.take(), self.loaded.take(), forwarded]
        self.piped = 0
        self.forwarded.clear()
        return next(filter(None, accounts), None)
