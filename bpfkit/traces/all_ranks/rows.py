"""The rows of a report. Their fields are the JSON keys, the CSV columns and the Python attributes."""

from typing import Literal

from msgspec import Struct

from bpfkit.traces.all_ranks.algorithms import Range


class Breakdown(Struct, frozen=True, kw_only=True):
    """Where a step's time goes. Compute, exposed communication, memory and idle time add up to it."""

    step_ms: float | None = None
    compute_ms: float | None = None
    exposed_comm_ms: float | None = None
    memory_ms: float | None = None
    idle_ms: float | None = None
    comm_ms: float | None = None
    gpu_active_ms: float | None = None


class StepRow(Breakdown, frozen=True, kw_only=True):
    rank: int
    step: int
    overlap_pct: float | None = None


class StepTime(Struct, frozen=True, kw_only=True):
    """A step as the job itself timed it, whether it was profiled or not."""

    rank: int
    step: int
    phase: str
    step_ms: float


class RankRow(Breakdown, frozen=True, kw_only=True):
    """One rank. `*_ms` are means over its steps, and `*_us` are totals over its whole recording."""

    rank: int
    host: str | None = None
    device: Literal["gpu", "cpu"] | None = None
    steps: int = 0
    measured_step_ms: float | None = None
    kernel_us: float | None = None
    idle_us: float | None = None
    compute_us: float | None = None
    non_compute_us: float | None = None
    exposed_comm_us: float | None = None
    overlap_pct: float | None = None
    clock_offset_us: float | None = None
    files: tuple[str, ...] = ()
    unavailable: dict[str, str] = {}  # For each figure that is None, the reason.


class Hotspot(Struct, frozen=True, kw_only=True):
    """A kernel or an operator, summed over the ranks. `self_us` leaves out nested operators and waiting."""

    name: str
    kind: str
    calls: int
    total_us: float
    self_us: float
    mean_us: float
    max_us: float
    share_pct: float


class CollectiveRow(Struct, frozen=True, kw_only=True):
    """The collectives of one operation and size. `calls` and `total_us` are means over the ranks."""

    op: str
    size_bytes: int | None
    group_size: int | None
    calls: float
    total_us: float
    transfer_us: float
    wait_us: float | None
    bus_bps: float | None
    limit_pct: float | None
    unavailable: dict[str, str] = {}
    limit_pct_range: Range | None = None


class Arrivals(Struct, frozen=True, kw_only=True):
    """How one rank arrives at collectives and messages.

    `delay_ms` is how much longer than most ranks it keeps the others waiting in a step.
    """

    rank: int
    collectives: int
    times_last: int
    delay_ms: float | None
    delay_pct: float | None
    steps: int
    straggler: bool


class StallRow(Struct, frozen=True, kw_only=True):
    """What one rank's mean step goes to. The three times add up to it.

    `network_ms` is lost to transfers, and `waiting_ms` to other ranks' own work: in a pipeline, the bubble.
    """

    rank: int
    stage: int | None
    own_ms: float
    network_ms: float
    waiting_ms: float
    waiting_pct: float
    slow: bool
