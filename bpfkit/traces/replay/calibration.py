"""Holds each recorded transfer against its bytes. What it took beyond them is the hosts' own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from bpfkit.traces.replay.costs import Calibration, Scenario, path_between_hosts
from bpfkit.traces.replay.graph import Graph, Transfer
from bpfkit.traces.replay.sockets import TCP_GUESSES, Exchange, Party, Playing, Tcp
from bpfkit.traces.replay.wire import Event, Wire, alone_ns, head_start_ns

# The usual figure for a round trip within a data centre. It counts only if all transfers are large.
_SLOWEST_ROUND_TRIP_NS = 0.5e6


def calibrate(graph: Graph, recorded: Scenario) -> list[Calibration]:
    calibrations = _with_no_limit(graph.transfers, recorded)
    if math.isfinite(recorded.bandwidth_bps):
        for index, calibration in _under_the_limit(graph.transfers, recorded):
            calibrations[index] = calibration or calibrations[index]._replace(floor_ns=0)
    for index, excesses in _excesses(graph, recorded):
        calibrations[index] = calibrations[index]._replace(excesses_ns=excesses)
    return calibrations


def recorded_tcp(graph: Graph, recorded: Scenario) -> Tcp:
    """Choose the guess under which the exchanges end nearest to when they did. Only a limit shows that."""

    def distance_ns(tcp: Tcp) -> float:
        played = _play_as_recorded(graph, recorded._replace(tcp=tcp))
        return sum(abs(late) for own in played.values() for party, late in own if party.is_timed or late < 0)

    return min(TCP_GUESSES, key=distance_ns) if math.isfinite(recorded.bandwidth_bps) else TCP_GUESSES[0]


def share_of_the_limit(transfers: Sequence[Transfer], recorded: Scenario) -> float:
    """Divide the time that the transfers' bytes need at the recorded limit by the time that they took."""
    times = [_needed_and_taken(transfers, period) for period in _busy_periods(transfers, recorded)]
    needed, taken = sum(needed for needed, _ in times), sum(taken for _, taken in times)
    return needed / taken if taken else 0


def _with_no_limit(transfers: Sequence[Transfer], recorded: Scenario) -> list[Calibration]:
    """Split each transfer's time into latency and the rest, as the alpha-beta model does."""
    round_trips = recorded.algorithm.round_trips
    by_shape = defaultdict(list)
    for one in transfers:
        if one.is_timed:
            by_shape[one.shape].append(_length(one))
    seen = (min(lengths) / hops for shape, lengths in by_shape.items() if (hops := round_trips(shape)))
    round_trip_ns = min(min(seen, default=0), _SLOWEST_ROUND_TRIP_NS + 1e6 * recorded.latency_ms)
    usual = {shape: statistics.median(lengths) for shape, lengths in by_shape.items()}
    calibrations = []
    for one in transfers:
        length = _length(one) if one.is_timed else min(_length(one), usual.get(one.shape, round_trip_ns))
        calibrations.append(Calibration(length, min(length, round_trip_ns * round_trips(one.shape))))
    return calibrations


def _under_the_limit(
    transfers: Sequence[Transfer], recorded: Scenario
) -> Iterator[tuple[int, Calibration | None]]:
    """Compare each busy period of the links with its bytes. Its transfers do not share quite equally."""
    for period in _busy_periods(transfers, recorded):
        calibration = None
        if any(transfers[index].is_timed for index in period):
            needed, taken = _needed_and_taken(transfers, period)
            calibration = Calibration(0, max(taken - needed, 0), min(taken / needed, 1) if needed else 1)
        yield from ((index, calibration) for index in period)


def _needed_and_taken(transfers: Sequence[Transfer], period: dict[int, float]) -> tuple[float, float]:
    """Give a busy period's length by its bytes and as recorded, up to its last transfer that was timed."""
    began = min(transfers[index].recorded_ready for index in period)
    timed = [index for index in period if transfers[index].is_timed]
    modelled = max((period[index] for index in timed), default=began)
    ended = max((transfers[index].recorded_over for index in timed), default=began)
    return modelled - began, ended - began


def _busy_periods(transfers: Sequence[Transfer], recorded: Scenario) -> Iterator[dict[int, float]]:
    """Send the transfers at their recorded times. Yield those that met on a link, each with its end."""
    crossing = [index for index, one in enumerate(transfers) if recorded.algorithm.bytes_out(one.shape) > 0]
    crossing.sort(key=lambda index: transfers[index].recorded_ready)
    wire, ends = Wire(), {}

    def note_end(index: int) -> None:
        ends[index] = wire.now

    for index in crossing:
        _send_as_a_flow(wire, transfers[index], recorded, partial(note_end, index))
    wire.run()
    periods: dict[tuple[str, ...], dict[int, float]] = {}
    for index in crossing:
        one = transfers[index]
        if one.links in periods and max(periods[one.links].values()) <= one.recorded_ready:
            yield periods.pop(one.links)
        periods.setdefault(one.links, {})[index] = ends[index]
    yield from periods.values()


def _excesses(graph: Graph, recorded: Scenario) -> Iterator[tuple[int, list[float]]]:
    """Yield what each party of each exchange took beyond its messages."""
    played = _play_as_recorded(graph, recorded)
    timed = defaultdict(list)
    for index, own in played.items():
        for place, (party, late) in enumerate(own):
            if party.is_timed:
                timed[graph.transfers[index].shape, place].append(late)
    usual = {key: statistics.median(alike) for key, alike in timed.items()}
    for index, own in played.items():
        excesses = []
        for place, (party, late) in enumerate(own):
            # If its end was not seen, it is taken to be like those of its kind whose end was.
            most = math.inf if party.is_timed else usual.get((graph.transfers[index].shape, place), 0)
            excesses.append(max(min(late, most), 0))
        yield index, excesses


def _play_as_recorded(graph: Graph, recorded: Scenario) -> dict[int, list[tuple[Party, float]]]:
    """Begin each party when it was recorded to. Give how much later than its messages it really ended."""
    exchanges = {i: one.runs_as for i, one in enumerate(graph.transfers) if isinstance(one.runs_as, Exchange)}
    if not exchanges:
        return {}
    wire, path, ends = Wire(), path_between_hosts(graph, recorded), {}

    def note_end(index: int, place: int) -> None:
        ends[index, place] = wire.now

    for index, transfer in enumerate(graph.transfers):
        if index in exchanges:
            playing = Playing(exchanges[index], path, wire, partial(note_end, index))
            for place, party in enumerate(exchanges[index].parties):
                wire.at(party.recorded_start, partial(playing.go_on, place))
        else:
            _send_as_a_flow(wire, transfer, recorded, then=lambda: None)
    wire.run()
    return {
        index: [(party, party.recorded_end - ends[index, place]) for place, party in enumerate(parties)]
        for index, (_, parties) in exchanges.items()
    }


def _send_as_a_flow(wire: Wire, transfer: Transfer, recorded: Scenario, then: Event) -> None:
    length_ns = alone_ns(recorded.algorithm.bytes_out(transfer.shape), recorded.bandwidth_bps)
    head_start = head_start_ns(recorded.bandwidth_bps)

    def begin() -> None:
        wire.send(length_ns - wire.saved_up_ns(transfer.links, head_start), transfer.links, then)

    wire.at(transfer.recorded_ready, begin)


def _length(transfer: Transfer) -> float:
    return transfer.recorded_over - transfer.recorded_ready
