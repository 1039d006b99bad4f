"""How many samples a batch holds."""

from __future__ import annotations

from typing import Iterator, Mapping

_DEEPEST = 3


def count_samples(batch: object) -> int | None:
    """Give the first dimension that all of a batch's arrays share. None if they differ, or there are none."""
    sizes = set(_first_dimensions(batch, _DEEPEST))
    return sizes.pop() if len(sizes) == 1 else None


def _first_dimensions(value: object, depth: int) -> Iterator[int]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        if depth > 0:
            for item in value:
                yield from _first_dimensions(item, depth - 1)
        return
    try:
        size = int(value.shape[0])  # type: ignore[attr-defined]
    except (AttributeError, LookupError, TypeError, RuntimeError):  # no array, a scalar, or ragged
        return
    yield size
