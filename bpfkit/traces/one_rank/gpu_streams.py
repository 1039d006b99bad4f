"""What each event on a GPU waited for before it started."""

from collections import deque
from typing import NamedTuple

import numpy as np

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.gpu_events import GpuEvents, containing
from bpfkit.traces.spans import UNKNOWN, Ints, Mask, SpanKind

_OVERLAP_NS = 5_000  # An event may seem to start this long before what it waited for has ended.
_WOKEN_WITHIN_NS = 15_000
_LATE_NS = 50_000
_LONGEST_GAP_NS = 10_000

_Pair = tuple[int, int]  # An event, and one that waits for it.


class Starts(NamedTuple):
    awaited: Ints  # Each of these ends before its match in `waiting` starts, on another stream.
    waiting: Ints
    launch_ns: int  # From a call to its event, on an idle stream.
    gap_ns: int  # From one event to the next that was queued.
    unexplained_ns: Ints  # For each event.
    is_guess: bool  # The trace does not show where some transfers are waited for.


def explain_starts(events: GpuEvents) -> Starts:
    """Use the profiler's records, or else the order of the calls; and timing only for what is left."""
    pairs, guessed = _recorded(events), list[_Pair]()
    if not pairs:
        pairs, guessed = _uses_of_transfers(events)
    pairs += _inputs_of_transfers(events, {waiting for _, waiting in pairs})
    awaited, waiting = np.array(pairs + guessed, dtype=np.int64).reshape(-1, 2).T
    holds = _is_possible(events, awaited, waiting)
    awaited, waiting = awaited[holds], waiting[holds]

    free = np.where(events.previous == UNKNOWN, events.start.min(), events.end[events.previous])
    np.maximum.at(free, waiting, events.end[awaited])
    launch_ns = _usual((events.start - events.sent)[free < events.issued], _LATE_NS)
    gap_ns = _usual((events.start - free)[free > events.sent + launch_ns], _LONGEST_GAP_NS)
    delay = events.start - np.maximum(events.sent + launch_ns, free + gap_ns)

    late = np.flatnonzero(delay > _LATE_NS)
    cause = events.last_ended(events.start[late])
    woken = _is_possible(events, cause, late) & (events.start[late] - events.end[cause] <= _WOKEN_WITHIN_NS)
    delay[late[woken]] = 0
    awaited, waiting = np.append(awaited, cause[woken]), np.append(waiting, late[woken])
    return Starts(awaited, waiting, launch_ns, gap_ns, np.where(delay > _LATE_NS, delay, 0), bool(guessed))


def _usual(lengths: Ints, most: int) -> int:
    plausible = lengths[lengths <= most]
    return max(int(np.median(plausible)), 0) if len(plausible) else 0


def _is_possible(events: GpuEvents, awaited: Ints, waiting: Ints) -> Mask:
    in_order = (awaited != UNKNOWN) & (awaited < waiting)
    in_time = events.end[awaited] <= events.start[waiting] + _OVERLAP_NS
    possible: Mask = in_order & in_time & (events.stream[awaited] != events.stream[waiting])
    return possible


def _recorded(events: GpuEvents) -> list[_Pair]:
    calls, waiters, others, recorded = np.array(events.trace.syncs, dtype=np.int64).reshape(-1, 4).T
    awaited, waiting = np.full((2, len(calls)), UNKNOWN)
    for stream, on_it in events.streams.items():
        awaited[others == stream] = events.last_launched(on_it, recorded[others == stream])
        waiting[waiters == stream] = events.next_launched(on_it, events.trace.start[calls[waiters == stream]])
    return [pair for pair in zip(awaited.tolist(), waiting.tolist(), strict=True) if UNKNOWN not in pair]


def _inputs_of_transfers(events: GpuEvents, settled: set[int]) -> list[_Pair]:
    """A transfer waits for the last other event that was launched before it."""
    transfers, others = np.flatnonzero(events.communicates), np.flatnonzero(~events.communicates)
    inputs = np.append(UNKNOWN, others)[np.searchsorted(others, transfers)]
    return [pair for pair in zip(inputs.tolist(), transfers.tolist(), strict=True) if pair[1] not in settled]


def _uses_of_transfers(events: GpuEvents) -> tuple[list[_Pair], list[_Pair]]:
    """Give each call that waits the oldest open transfer. Guess that the optimizer needs those left over."""
    trace, others = events.trace, np.flatnonzero(~events.communicates)
    transfers = np.flatnonzero(events.communicates & ~np.isin(events.stream, events.stream[others]))
    if not len(transfers):
        return [], []
    calls = _calls_that_wait(events)
    deadlines = trace.start[containing(trace, "Optimizer.step") | trace.of(SpanKind.STEP)]
    times = np.append(calls, deadlines)
    order = np.argsort(times, kind="stable")
    users = events.next_launched(others, times[order])
    launched = np.searchsorted(events.issued[transfers], times[order])
    in_time = (events.start[users] + _OVERLAP_NS).tolist()
    ends, open_, seen = events.end[transfers].tolist(), deque[int](), 0
    shown, guessed = list[_Pair](), list[_Pair]()
    for is_call, user, count, latest in zip(
        order < len(calls), users.tolist(), launched, in_time, strict=True
    ):
        open_.extend(range(seen, count))
        seen = count
        over = (place for place in open_ if ends[place] <= latest and user != UNKNOWN)
        for place in [next(over, UNKNOWN)] if is_call else list(over):
            if place != UNKNOWN:
                open_.remove(place)
                (shown if is_call else guessed).append((int(transfers[place]), user))
    return shown, guessed


def _calls_that_wait(events: GpuEvents) -> Ints:
    """Find when a stream was told to wait, other than to enqueue a transfer."""
    trace = events.trace
    times = trace.start[containing(trace, "StreamWaitEvent") & trace.of(SpanKind.LAUNCH)]

    def is_inside(rows: Ints) -> Mask:
        return Blocks.covering(trace.start[rows], trace.end[rows]).length_within(times, times + 1) > 0

    spans, launches = np.flatnonzero(trace.of(SpanKind.COMM_CALL)), events.issued[events.communicates]
    enqueues = np.searchsorted(launches, trace.end[spans]) > np.searchsorted(launches, trace.start[spans])
    skipped = is_inside(spans[enqueues])
    if containing(trace, "DistributedDataParallel.forward").any():
        # A hook's callback waits at once, but on a stream of its own.
        backward = np.flatnonzero(containing(trace, "autograd::engine::evaluate_function"))
        skipped |= is_inside(backward) & ~is_inside(spans)
    return times[~skipped]
