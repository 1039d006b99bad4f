"""What one rank did in its profiled steps, with the waiting taken out."""

from array import array
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.spans import Ints, StepSpan

MOST_COLLECTIVES = 400  # A longer recording is cut to its last steps, which say the same.
FEWEST_STEPS = 3


class Work(IntEnum):
    """The sorts of work, which answer differently to a change."""

    HOST = 0  # Python and the framework, between operators or launches.
    DATA = 1
    OPERATOR = 2  # Compute on the CPU.
    LAUNCH = 3  # From a call, or from the kernel before, until a kernel starts.
    COPY = 4
    MATRIX_KERNEL = 5  # Products, convolutions and attention.
    STREAMING_KERNEL = 6  # Element by element, so bound by memory.
    OTHER_KERNEL = 7
    UNEXPLAINED = 8  # A delay on the GPU whose cause the trace does not show.
    LATE_END = 9  # How much longer a member stays in a collective, once its bytes can have passed.


class Edges:
    """Each target comes no sooner than some work after its source. There are many, so they are columns."""

    def __init__(self) -> None:
        self.sources, self.targets, self._work = array("q"), array("q"), array("d")

    @property
    def work(self) -> NDArray[np.float64]:
        """Give a row for each edge, of its nanoseconds of each sort of work."""
        return np.array(self._work).reshape(-1, len(Work))

    def add(self, source: int, target: int, work: dict[Work, float]) -> None:
        row = [0.0] * len(Work)
        for sort, length in work.items():
            row[sort] = length
        self.sources.append(source)
        self.targets.append(target)
        self._work.extend(row)

    def add_all(self, sources: Ints, targets: Ints, work: NDArray[np.float64] | None = None) -> None:
        work = np.zeros((len(sources), len(Work))) if work is None else work
        self.sources.frombytes(sources.astype(np.int64).tobytes())
        self.targets.frombytes(targets.astype(np.int64).tobytes())
        self._work.frombytes(work.astype(np.float64).tobytes())


class SyncPoint(NamedTuple):
    """A rank's part in a transfer. It is ready at the point `arrives`, and has its result at `done`."""

    arrives: int
    done: int
    end: int  # When it had its result in the recording. Its span may have been closed later.
    awaited: int = 0  # From when it was waited for, if it may have been over long before `end`.
    root: int | None = None  # A broadcast's, as a place in its group.


class ThreadPool(NamedTuple):
    """Each of these sync points needs a thread, from when it arrives until it is done."""

    threads: int
    users: list[SyncPoint]


SyncPointKey = tuple[int, int]  # The start and the end of a `Collective` or an `Endpoint`.


@dataclass
class Program:
    """A graph of points in time. Each comes when all of its edges allow. Point 0 begins the first step.

    No edge of the program leads to a sync point's `done`. The transfer does, which needs the other ranks.
    """

    steps: list[StepSpan]  # As they were recorded, one after the other.
    point_count: int = 1
    edges: Edges = field(default_factory=Edges)
    sync_points: dict[SyncPointKey, SyncPoint] = field(default_factory=dict)
    pools: list[ThreadPool] = field(default_factory=list)
    step_ends: list[int] = field(default_factory=list)  # A point for each step.
    is_data_parallel: bool = False  # As far as the trace alone shows.
    guesses: list[str] = field(default_factory=list)
    unawaited_transfers: int = 0  # On a GPU, those whose result the trace shows nobody waiting for.

    def new_point(self) -> int:
        self.point_count += 1
        return self.point_count - 1

    def link(self, source: int, target: int, work: dict[Work, float] | None = None) -> None:
        self.edges.add(source, target, work or {})


class NotReplayable(Exception):
    """Its text is the reason, and the run that would settle it."""


def steps_to_replay(steps: list[StepSpan], collective_count: int) -> slice:
    """Messages do not count, as a pipeline's stages have different numbers of them, and must agree."""
    if not steps:
        raise NotReplayable("the trace marks no steps; record one with `bpfkit run --profile torch`")
    affordable = len(steps) * MOST_COLLECTIVES // max(collective_count, 1)
    return slice(-max(affordable, FEWEST_STEPS), None)
