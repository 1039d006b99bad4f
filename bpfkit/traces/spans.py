"""The one table of spans that every reader produces. Times are whole nanoseconds on the writer's clock."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Track = tuple[int | str, int | str]
K = TypeVar("K", bound=Hashable)

UNKNOWN = -1
YEAR_2001_NS = 10**18


class SpanKind(IntEnum):
    OTHER = 0
    STEP = 1
    OPERATOR = 2
    LAUNCH = 3
    COMM_CALL = 4  # Asks for a collective, or waits for it, and moves nothing.
    COMM_PHASE = 5  # A library's bookkeeping around a transfer.
    HOST_COMM = 6
    KERNEL = 7
    DEVICE_COMM = 8
    DEVICE_COPY = 9
    DEVICE_WAIT = 10
    HOST_WAIT = 11  # A thread waits here, for its GPU or for a transfer.
    COMM_SCOPE = 12  # A library's annotation of code that may wait for a transfer, with no span of the wait.


DEVICE_WORK = (SpanKind.KERNEL, SpanKind.DEVICE_COMM, SpanKind.DEVICE_COPY)
ON_DEVICE = (*DEVICE_WORK, SpanKind.DEVICE_WAIT)


class StepSpan(NamedTuple):
    number: int
    start: int
    end: int


class Collective(NamedTuple):
    """One rank's part in a collective. `size` is the whole message in bytes, as nccl-tests counts it."""

    op: str
    start: int
    end: int
    issued: int
    size: int = UNKNOWN
    group: str = ""
    group_size: int = UNKNOWN
    sequence: int = UNKNOWN
    runs_as: str = ""  # The operation whose traffic it makes, if that is another.
    share: int = UNKNOWN  # One rank's part of `size`, if that is unknown for want of `group_size`.


class Peer(NamedTuple):
    rank: int
    group: str


class Route(NamedTuple):
    """Sends or receives that are served in order. `peers` has all whom the trace may mean."""

    sends: bool
    tag: int
    peers: frozenset[Peer]


class Endpoint(NamedTuple):
    """One side of a message. It is open from `start` to `end`, but holds its rank up only from `awaited`."""

    route: Route
    issued: int
    size: int
    start: int
    awaited: int
    end: int


class Sync(NamedTuple):
    """A call made a stream, or the host, wait for what had been launched on another stream by some time."""

    call: int  # Its row.
    waiter: int  # A track, or UNKNOWN for the host.
    awaited: int  # A track, or UNKNOWN for a stream that did no work.
    launched_before: int


@dataclass
class TraceOrigin:
    """What a file says of its writer."""

    format: str  # The name of its reader.
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    base_ns: int = 0
    groups: dict[str, Sequence[int]] = field(default_factory=dict)  # The ranks of each that it belongs to.
    group_of_thread: dict[str, str] = field(default_factory=dict)  # For gloo's worker threads, by their ids.
    tcp_wmem_max: int | None = None  # The most that a socket's send buffer can grow to on its host.


@dataclass
class Trace:
    """One file. Each array has a row per span; `name` indexes `names` and `track` indexes `tracks`."""

    origin: TraceOrigin
    start: Ints
    end: Ints
    issued: Ints  # When the host asked for it; UNKNOWN for device work whose launch was not recorded.
    kind: NDArray[np.int8]
    name: NDArray[np.int32]
    track: NDArray[np.int32]
    names: list[str]
    tracks: list[Track]
    steps: list[StepSpan] = field(default_factory=list)
    device_steps: list[StepSpan] = field(default_factory=list)  # `steps`, as the GPU ran them, if known.
    launch: Ints | None = None  # The row of each row's launching call, or UNKNOWN.
    syncs: list[Sync] = field(default_factory=list)  # Few profilers record them.
    collectives: list[Collective] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)
    ready: Ints | None = None  # If the file covers all ranks: for each all-reduce, when each was ready.
    no_comm: str | None = None  # Why its communication is unknown, if the job's was not recorded.
    notes: list[str] = field(default_factory=list)

    @property
    def timed_steps(self) -> list[StepSpan]:
        """The steps to measure and draw. `steps` tell which step issued something."""
        return self.device_steps or self.steps

    def of(self, *kinds: SpanKind) -> Mask:
        """Choose the rows of some kinds."""
        chosen: Mask = np.logical_or.reduce([self.kind == kind.value for kind in kinds])
        return chosen

    def named(self, names: Container[str]) -> Mask:
        """Choose the rows that bear one of some names."""
        chosen: Mask = np.array([name in names for name in self.names])[self.name]
        return chosen

    def times_of(self, *kinds: SpanKind) -> list[tuple[int, int]]:
        """List the start and the end of each span of some kinds, in order of start."""
        chosen = self.of(*kinds)
        return sorted(zip(self.start[chosen].tolist(), self.end[chosen].tolist(), strict=True))

    def by_track(self, mask: Mask) -> list[Ints]:
        """Split the chosen rows by track, each in order of start and outermost first."""
        rows = np.flatnonzero(mask)
        rows = rows[np.lexsort((-self.end[rows], self.start[rows], self.track[rows]))]
        return np.split(rows, np.flatnonzero(np.diff(self.track[rows])) + 1) if len(rows) else []


class Numbering(dict[K, int]):
    """Numbers its keys from 0, in the order in which they are first looked up."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number


def step_places(steps: list[StepSpan], times: Ints) -> Ints:
    """Find the place of the step that each time falls in, or UNKNOWN. `steps` are in order of start."""
    if not steps:
        return np.full(len(times), UNKNOWN)
    _, starts, ends = np.array(steps).T
    places = np.searchsorted(starts, times, side="right") - 1
    return np.where(times < ends[places], places, UNKNOWN)


def step_numbers(steps: list[StepSpan], times: Ints) -> Ints:
    """Find the number of the step that each time falls in, or UNKNOWN."""
    return np.array([*(step.number for step in steps), UNKNOWN])[step_places(steps, times)]


def sum_by_step(steps: list[StepSpan], times: Ints, amounts: Ints | None = None) -> Ints:
    """Add up, for each step, the amounts at the times that fall in it. Without amounts, count the times."""
    return np.bincount(step_places(steps, times) + 1, amounts, len(steps) + 1)[1:].astype(np.int64)
