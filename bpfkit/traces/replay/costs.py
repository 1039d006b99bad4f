"""What each edge and each transfer takes under a scenario."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.all_ranks.algorithms import Shape
from bpfkit.traces.one_rank.program import Work
from bpfkit.traces.replay.graph import Graph
from bpfkit.traces.replay.nccl_choice import Algorithm
from bpfkit.traces.replay.sockets import TCP_GUESSES, Exchange, Path, Tcp
from bpfkit.traces.replay.wire import alone_ns, head_start_ns, keeps_packets_whole

# The share of a kernel's time that follows the core clock: the least, the likeliest and the most.
CLOCK_SHARES = {
    Work.MATRIX_KERNEL: (0.3, 0.95, 1.0),
    Work.STREAMING_KERNEL: (0.0, 0.15, 0.4),
    Work.OTHER_KERNEL: (0.15, 0.5, 0.95),
}
ON_THE_HOST = [Work.HOST, Work.DATA, Work.OPERATOR]


class Scenario(NamedTuple):
    """A condition to run a graph under, and the choices that its recording cannot settle."""

    bandwidth_bps: float = math.inf
    latency_ms: float = 0  # Added to the round trip.
    clock_ratio: float = 1  # The recorded clock over this one.
    hosts_ratio: float = 1
    bytes_ratio: float = 1
    host_work_ratio: float = 1
    loads_data: bool = True
    has_stragglers: bool = True
    clock_guess: float = 1  # A place in `CLOCK_SHARES`, from 0 to 2.
    algorithm: Algorithm = Algorithm.USUAL
    recorded_algorithm: Algorithm = Algorithm.USUAL
    ceiling_ratio: float = 1  # The most that the hosts can send in a second, over what they did.
    overhead_follows_rate: bool = False  # Whether what a limit's transfers took beyond their bytes does.
    overlaps_latency: bool = False
    tcp: Tcp = TCP_GUESSES[0]


class Calibration(NamedTuple):
    """How one recorded transfer differs from its bytes at the recorded limit."""

    floor_ns: float  # What it took with no limit, or 0 if it was recorded under one.
    overhead_ns: float  # The part of its time that does not depend on its bytes.
    bytes_ratio: float = 1  # Below 1 if it passed the limit sooner than its bytes should have.
    excesses_ns: Sequence[float] = ()  # Of an exchange: what each party took beyond its messages.


class FlowCost(NamedTuple):
    """It is over `after_ns` after its bytes have left, and no sooner than `floor_ns` after it began."""

    wire_ns: float
    after_ns: float
    floor_ns: float
    head_start_ns: float


class ExchangeCost(NamedTuple):
    path: Path
    after_ns: list[float]  # For each party, from its last message until it is done.


Cost = FlowCost | ExchangeCost


class _Change(NamedTuple):
    """How a shape of transfer differs from its recording."""

    wire_ns: float  # What its bytes now need.
    bytes_growth: float
    hop_growth: float
    delay_ns: float  # What the change of latency adds to its hops.


def stretch_at(clock_ratio: float, share: float) -> float:
    """Tell how many times as long a kernel takes, of which this share follows the clock."""
    return 1 + share * (clock_ratio - 1)


def edge_work(graph: Graph, recorded: Scenario, scenario: Scenario) -> NDArray[np.float64]:
    """Give each edge's nanoseconds of each sort of work."""
    ratios = np.ones(len(Work))
    ratios[ON_THE_HOST] = scenario.host_work_ratio
    ratios[Work.DATA] *= scenario.loads_data
    ratios[Work.LATE_END] = _overhead_growth(recorded, scenario)
    for sort, shares in CLOCK_SHARES.items():
        share = float(np.interp(scenario.clock_guess, (0, 1, 2), shares))
        ratios[sort] = stretch_at(scenario.clock_ratio, share)
    work: NDArray[np.float64] = graph.work * ratios
    if not scenario.has_stragglers:
        owners = np.array(graph.owners)
        totals = np.array([work[owners == owner].sum(axis=0) for owner in range(len(graph.ranks))])
        usual = np.sort(totals, axis=0)[(len(totals) - 1) // 2]
        cuts = np.minimum(usual / np.maximum(totals, 1), 1)
        work[owners >= 0] *= cuts[owners[owners >= 0]]
    return work


def transfer_costs(
    graph: Graph, calibrations: Sequence[Calibration], recorded: Scenario, scenario: Scenario
) -> list[Cost]:
    changes = {shape: _change(shape, recorded, scenario) for shape in {one.shape for one in graph.transfers}}
    path = path_between_hosts(graph, scenario)
    return [
        _exchange_cost(path, calibration, changes[one.shape], recorded, scenario)
        if isinstance(one.runs_as, Exchange)
        else _flow_cost(one.shape, calibration, changes[one.shape], recorded, scenario)
        for one, calibration in zip(graph.transfers, calibrations, strict=True)
    ]


def _flow_cost(
    shape: Shape, calibration: Calibration, change: _Change, recorded: Scenario, scenario: Scenario
) -> FlowCost:
    floor_ns, overhead_ns, bytes_ratio, _ = calibration
    wire_ns, head_start = change.wire_ns * bytes_ratio, head_start_ns(scenario.bandwidth_bps)
    if floor_ns:  # The overhead grows with the hops, and the rest of the recorded time with the bytes.
        speedup = scenario.ceiling_ratio if shape.hosts > 1 and shape.size > 0 else 1
        floor_ns = (floor_ns - overhead_ns) * change.bytes_growth / speedup + overhead_ns * change.hop_growth
    else:
        overhead_ns *= _overhead_growth(recorded, scenario)
    after_ns = overhead_ns * change.hop_growth * (1 if shape.on_gpus else scenario.host_work_ratio)
    if scenario.overlaps_latency:
        return FlowCost(wire_ns, after_ns, max(floor_ns, change.delay_ns), head_start)
    return FlowCost(wire_ns, max(after_ns + change.delay_ns, 0), floor_ns + change.delay_ns, head_start)


def _exchange_cost(
    path: Path, calibration: Calibration, change: _Change, recorded: Scenario, scenario: Scenario
) -> ExchangeCost:
    """On another number of hosts the recorded members stand for all, with more bytes and longer hops."""
    path = path._replace(bytes_ratio=change.bytes_growth, one_way_ns=path.one_way_ns * change.hop_growth)
    if math.isfinite(recorded.bandwidth_bps):
        growth = _overhead_growth(recorded, scenario) * change.hop_growth
        return ExchangeCost(path, [excess * growth for excess in calibration.excesses_ns])
    after_ns = []
    for excess in calibration.excesses_ns:
        # Handling the hops adds to the wire's time. The bytes go at the pace of the hosts or of the limit.
        hops_ns = min(excess, calibration.overhead_ns)
        unlimited_ns = (excess - hops_ns) * change.bytes_growth / scenario.ceiling_ratio
        after_ns.append(hops_ns * change.hop_growth + max(unlimited_ns - change.wire_ns, 0))
    return ExchangeCost(path, after_ns)


def path_between_hosts(graph: Graph, scenario: Scenario) -> Path:
    return Path(
        ns_per_byte=8e9 / scenario.bandwidth_bps,
        one_way_ns=1e6 * scenario.latency_ms / 2,
        head_start_ns=head_start_ns(scenario.bandwidth_bps),
        buffer_bytes=min(scenario.tcp.buffer_bytes, graph.tcp_wmem_max),
        queued_bytes=scenario.tcp.queued_bytes,
        keeps_packets_whole=keeps_packets_whole(scenario.bandwidth_bps),
    )


def _overhead_growth(recorded: Scenario, scenario: Scenario) -> float:
    follows = scenario.overhead_follows_rate and math.isfinite(recorded.bandwidth_bps)
    return recorded.bandwidth_bps / scenario.bandwidth_bps if follows else 1


def _change(shape: Shape, recorded: Scenario, scenario: Scenario) -> _Change:
    now = shape._replace(
        size=round(max(shape.size, 0) * scenario.bytes_ratio),
        ranks=round(shape.ranks * scenario.hosts_ratio),
        hosts=round(shape.hosts * scenario.hosts_ratio),
    )
    then = shape._replace(size=max(shape.size, 0))
    sent_then, hops_then = recorded.algorithm.bytes_out(then), recorded.algorithm.round_trips(then)
    sent, hops = scenario.algorithm.bytes_out(now), scenario.algorithm.round_trips(now)
    delay_ns = 1e6 * (hops * scenario.latency_ms - hops_then * recorded.latency_ms)
    growths = sent / sent_then if sent_then else 1, hops / hops_then if hops_then else 1
    return _Change(alone_ns(sent, scenario.bandwidth_bps), *growths, delay_ns)
