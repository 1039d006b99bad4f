"""Keeps a trace of an unforeseen shape from costing its reader the rest of the report."""

from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.traces.one_rank.program import NotReplayable


@contextmanager
def faults_as_refusals() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, LookupError, ValueError) as fault:
        raise NotReplayable(
            f"the replay cannot follow these traces ({fault!r}); measure with `bpfkit sweep` instead"
        ) from fault
