"""What one rank did in its profiled steps, with the waiting taken out."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from bpfkit.traces.spans import StepSpan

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


class Edge(NamedTuple):
    """`target` comes no sooner than this much work after `source`."""

    source: int
    target: int
    work: dict[Work, float]  # in nanoseconds


class SyncPoint(NamedTuple):
    """A rank's part in a transfer. It is ready at the point `arrives`, and has its result at `done`."""

    arrives: int
    done: int
    end: int  # When it had its result in the recording. Its span may have been closed later.


SyncPointKey = tuple[int, int]  # The start and the end of a `Collective` or an `Endpoint`.


@dataclass
class Program:
    """A graph of points in time. Each comes when all of its edges allow. Point 0 begins the first step.

    No edge of the program leads to a sync point's `done`. The transfer does, which needs the other ranks.
    """

    steps: list[StepSpan]  # As they were recorded, one after the other.
    point_count: int = 1
    edges: list[Edge] = field(default_factory=list)
    sync_points: dict[SyncPointKey, SyncPoint] = field(default_factory=dict)
    step_ends: list[int] = field(default_factory=list)  # A point for each step.
    is_data_parallel: bool = False  # As far as the trace alone shows.
    guesses: list[str] = field(default_factory=list)

    def new_point(self) -> int:
        self.point_count += 1
        return self.point_count - 1

    def link(self, source: int, target: int, work: dict[Work, float] | None = None) -> None:
        self.edges.append(Edge(source, target, work or {}))


class NotReplayable(Exception):
    """Its text is the reason, and the run that would settle it."""


def steps_to_replay(steps: list[StepSpan], collective_count: int) -> slice:
    """Messages do not count, as a pipeline's stages have different numbers of them, and must agree."""
    if not steps:
        raise NotReplayable("the trace marks no steps; record one with `bpfkit run --profile torch`")
    affordable = len(steps) * MOST_COLLECTIVES // max(collective_count, 1)
    return slice(-max(affordable, FEWEST_STEPS), None)
