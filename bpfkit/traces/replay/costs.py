"""What each edge and each transfer takes under a scenario. The recording calibrates the transfers."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.host.conditions.bucket import Bucket
from bpfkit.traces.all_ranks.algorithms import CLEAR_TO_SEND, Shape
from bpfkit.traces.one_rank.program import Work
from bpfkit.traces.replay.graph import Graph, Transfer
from bpfkit.traces.replay.nccl_choice import Algorithm
from bpfkit.traces.replay.wire import Wire, alone_ns, head_start_ns

# The share of a kernel's time that follows the core clock: the least, the likeliest and the most.
CLOCK_SHARES = {
    Work.MATRIX_KERNEL: (0.3, 0.95, 1.0),
    Work.STREAMING_KERNEL: (0.0, 0.15, 0.4),
    Work.OTHER_KERNEL: (0.15, 0.5, 0.95),
}
ON_THE_HOST = [Work.HOST, Work.DATA, Work.OPERATOR]
_LEAST_OF_THE_BYTES = 0.7  # Bursts and large packets explain no more than the rest.
_SLOWEST_ROUND_TRIP_NS = 0.5e6  # Within a data centre, with the hosts' own handling of it.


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


class Calibration(NamedTuple):
    """How one recorded transfer differs from its bytes at the recorded limit."""

    floor_ns: float  # With no limit, it took this long.
    overhead_ns: float
    bytes_ratio: float = 1


class Cost(NamedTuple):
    """It is over `after_ns` after its bytes have left, and no sooner than `floor_ns` after it began."""

    wire_ns: float
    after_ns: float
    floor_ns: float
    most_queued_ns: float = 0  # Of a clear-to-send, which has no bytes to speak of.
    head_start_ns: float = 0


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
    ratios = {shape: _traffic(shape, recorded, scenario) for shape in {one.shape for one in graph.transfers}}
    costs, head_start = [], head_start_ns(scenario.bandwidth_bps)
    for transfer, (floor_ns, overhead_ns, bytes_ratio) in zip(graph.transfers, calibrations, strict=True):
        sent, growth, hop_growth, delay_ns = ratios[transfer.shape]
        wire_ns = alone_ns(sent * bytes_ratio, scenario.bandwidth_bps)
        if floor_ns:  # The overhead grows with the hops, and the rest of the recorded time with the bytes.
            speedup = scenario.ceiling_ratio if sent else 1
            floor_ns = (floor_ns - overhead_ns) * growth / speedup + overhead_ns * hop_growth
        else:
            overhead_ns *= _overhead_growth(recorded, scenario)
        after_ns = overhead_ns * hop_growth * (1 if transfer.shape.on_gpus else scenario.host_work_ratio)
        if transfer.shape.op == CLEAR_TO_SEND:
            costs.append(Cost(0, 5e5 * scenario.latency_ms, 0, _queue_ns(scenario.bandwidth_bps)))
        elif scenario.overlaps_latency:
            costs.append(Cost(wire_ns, after_ns, max(floor_ns, delay_ns), head_start_ns=head_start))
        else:
            costs.append(
                Cost(wire_ns, max(after_ns + delay_ns, 0), floor_ns + delay_ns, head_start_ns=head_start)
            )
    return costs


def _overhead_growth(recorded: Scenario, scenario: Scenario) -> float:
    follows = scenario.overhead_follows_rate and math.isfinite(recorded.bandwidth_bps)
    return recorded.bandwidth_bps / scenario.bandwidth_bps if follows else 1


def _queue_ns(limit_bps: float) -> float:
    return 8e9 * Bucket(round(limit_bps)).queue_bytes / limit_bps if math.isfinite(limit_bps) else 0


def _traffic(shape: Shape, recorded: Scenario, scenario: Scenario) -> tuple[float, float, float, float]:
    """Give a shape's bytes, their growth, the growth of its hops, and the time that latency adds to it."""
    now = shape._replace(
        size=round(max(shape.size, 0) * scenario.bytes_ratio),
        ranks=round(shape.ranks * scenario.hosts_ratio),
        hosts=round(shape.hosts * scenario.hosts_ratio),
    )
    then = shape._replace(size=max(shape.size, 0))
    sent_then, hops_then = recorded.algorithm.bytes_out(then), recorded.algorithm.round_trips(then)
    sent, hops = scenario.algorithm.bytes_out(now), scenario.algorithm.round_trips(now)
    delay_ns = 1e6 * (hops * scenario.latency_ms - hops_then * recorded.latency_ms)
    return sent, sent / sent_then if sent_then else 1, hops / hops_then if hops_then else 1, delay_ns


def calibrate(transfers: Sequence[Transfer], recorded: Scenario) -> list[Calibration]:
    round_trips = recorded.algorithm.round_trips
    by_shape = defaultdict(list)
    for one in transfers:
        if one.is_timed:
            by_shape[one.shape].append(_length(one))
    per_round_trip = min(
        (min(lengths) / hops for shape, lengths in by_shape.items() if (hops := round_trips(shape))),
        default=0,
    )
    per_round_trip = min(per_round_trip, _SLOWEST_ROUND_TRIP_NS + 1e6 * recorded.latency_ms)
    calibrations = []
    for one in transfers:
        usual = statistics.median(by_shape.get(one.shape) or [per_round_trip])
        length = _length(one) if one.is_timed else min(_length(one), usual)
        calibrations.append(Calibration(length, min(length, per_round_trip * round_trips(one.shape))))
    if math.isfinite(recorded.bandwidth_bps):
        for index, calibration in _under_the_limit(transfers, recorded):
            calibrations[index] = calibration or calibrations[index]._replace(floor_ns=0)
        _take_out_queued_clear_to_sends(transfers, calibrations)
    return calibrations


def _take_out_queued_clear_to_sends(transfers: Sequence[Transfer], calibrations: list[Calibration]) -> None:
    """A message's excess may be its clear-to-send's wait, which a run works out anew. Keep the least."""
    by_shape = defaultdict(list)
    for index, one in enumerate(transfers):
        if one.shape.op == "send" and not one.shape.on_gpus and one.shape.hosts > 1:
            by_shape[one.shape].append(index)
    for alike in by_shape.values():
        excesses = sorted(calibrations[index].overhead_ns for index in alike if transfers[index].is_timed)
        unqueued = excesses[len(excesses) // 4] if excesses else 0
        for index in alike:
            calibrations[index] = calibrations[index]._replace(overhead_ns=unqueued)


def _under_the_limit(
    transfers: Sequence[Transfer], recorded: Scenario
) -> Iterator[tuple[int, Calibration | None]]:
    """Compare each busy period of the links with its bytes. Its transfers do not share quite equally."""
    for period in _busy_periods(transfers, recorded):
        timed = [index for index in period if transfers[index].is_timed]
        if not timed:
            yield from ((index, None) for index in period)
            continue
        began = min(transfers[index].recorded_ready for index in period)
        modelled = max(period[index] for index in timed) - began
        excess = max(transfers[index].recorded_over for index in timed) - began - modelled
        ratio = max(1 + min(excess, 0) / modelled, _LEAST_OF_THE_BYTES) if modelled else 1
        yield from ((index, Calibration(0, max(excess, 0), ratio)) for index in period)


def share_of_the_limit(transfers: Sequence[Transfer], recorded: Scenario) -> float:
    """Divide the time that the transfers' bytes need at the recorded limit by the time that they took."""
    needed = took = 0.0
    for period in _busy_periods(transfers, recorded):
        if timed := [index for index in period if transfers[index].is_timed]:
            began = min(transfers[index].recorded_ready for index in period)
            needed += max(period[index] for index in timed) - began
            took += max(transfers[index].recorded_over for index in timed) - began
    return needed / took if took else 0


def _busy_periods(transfers: Sequence[Transfer], recorded: Scenario) -> Iterator[dict[int, float]]:
    """Send the transfers at their recorded times. Yield those that met on a link, each with its end."""
    limit_bps, bytes_out = recorded.bandwidth_bps, recorded.algorithm.bytes_out
    crossing = [index for index, one in enumerate(transfers) if bytes_out(one.shape) > 0]
    crossing.sort(key=lambda index: transfers[index].recorded_ready)
    wire, ends = Wire(), {}
    for index in crossing:
        one = transfers[index]
        while wire.next_end() <= one.recorded_ready:
            flow = wire.end_next()
            ends[flow] = wire.now
        length_ns = alone_ns(bytes_out(one.shape), limit_bps)
        wire.begin(index, one.recorded_ready, length_ns, one.links, head_start_ns(limit_bps))
    while len(ends) < len(crossing):
        flow = wire.end_next()
        ends[flow] = wire.now
    periods: dict[tuple[str, ...], dict[int, float]] = {}
    for index in crossing:
        one = transfers[index]
        if one.links in periods and max(periods[one.links].values()) <= one.recorded_ready:
            yield periods.pop(one.links)
        periods.setdefault(one.links, {})[index] = ends[index]
    yield from periods.values()


def _length(transfer: Transfer) -> float:
    return transfer.recorded_over - transfer.recorded_ready
