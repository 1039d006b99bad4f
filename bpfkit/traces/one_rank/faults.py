"""Keeps a bug in the replay from costing its reader the rest of the report, and says that it is one."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.traces.one_rank.program import NotReplayable


class ReplayBug(RuntimeWarning):
    """It carries the traceback. The tests make it an error, so that no bug passes for a refusal there."""


@contextmanager
def faults_as_refusals() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, LookupError, ValueError) as fault:
        warnings.warn(f"a bug in bpfkit's replay:\n{traceback.format_exc()}", ReplayBug, stacklevel=3)
        raise NotReplayable(
            f"the replay failed with {fault!r}, which is a bug in bpfkit and no fault of the traces; "
            "please report it with the traceback that was printed, and measure with `bpfkit sweep` meanwhile"
        ) from fault
