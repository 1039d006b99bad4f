"""What each event on a GPU waited for before it started."""

from collections import deque
from typing import NamedTuple

import numpy as np

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.gpu_events import GpuEvents, containing
from bpfkit.traces.one_rank.gpu_host import HostWaits
from bpfkit.traces.spans import UNKNOWN, Ints, Mask, SpanKind

# An idle GPU starts a kernel 7 to 12 us after its call, and a queued one 1 to 2 us after the last.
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
    guessed_users: int  # Of transfers that the trace shows nobody waiting for.


def explain_starts(events: GpuEvents, host: HostWaits) -> Starts:
    """Use the profiler's records, or else the order of the calls; and timing only for what is left."""
    pairs = _recorded(events)
    inferred, guessed = _users_of_transfers(events, pairs)
    pairs += inferred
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
    pairs += zip(cause[woken].tolist(), late[woken].tolist(), strict=True)
    unexplained_ns = np.where(delay > _LATE_NS, delay, 0)
    unawaited = _count_unawaited(events, guessed, pairs, host)
    return Starts(awaited, waiting, launch_ns, gap_ns, unexplained_ns, unawaited)


def records_waits(events: GpuEvents) -> bool:
    """Tell whether the profiler recorded which stream waits for which."""
    return any(sync.waiter != UNKNOWN for sync in events.trace.syncs)


def _usual(lengths: Ints, most: int) -> int:
    plausible = lengths[lengths <= most]
    return max(int(np.median(plausible)), 0) if len(plausible) else 0


def _is_possible(events: GpuEvents, awaited: Ints, waiting: Ints) -> Mask:
    in_order = (awaited != UNKNOWN) & (awaited < waiting)
    in_time = events.end[awaited] <= events.start[waiting] + _OVERLAP_NS
    possible: Mask = in_order & in_time & (events.stream[awaited] != events.stream[waiting])
    return possible


def _sync_columns(events: GpuEvents) -> Ints:
    return np.array(events.trace.syncs, dtype=np.int64).reshape(-1, 4).T


def _next_on_streams(events: GpuEvents, streams: Ints, times: Ints) -> Ints:
    """Find the first event that was launched on each stream after its time, or UNKNOWN."""
    found = np.full(len(streams), UNKNOWN)
    for stream, on_it in events.streams.items():
        found[streams == stream] = events.next_launched(on_it, times[streams == stream])
    return found


def _recorded(events: GpuEvents) -> list[_Pair]:
    calls, waiters, others, marked = _sync_columns(events)
    awaited = np.full(len(calls), UNKNOWN)
    for stream, on_it in events.streams.items():
        awaited[others == stream] = events.last_launched(on_it, marked[others == stream])
    waiting = _next_on_streams(events, waiters, events.trace.start[calls])
    return [pair for pair in zip(awaited.tolist(), waiting.tolist(), strict=True) if UNKNOWN not in pair]


def _inputs_of_transfers(events: GpuEvents, settled: set[int]) -> list[_Pair]:
    """A transfer waits for the last other event that was launched before it."""
    transfers, others = np.flatnonzero(events.communicates), np.flatnonzero(~events.communicates)
    inputs = np.append(UNKNOWN, others)[np.searchsorted(others, transfers)]
    return [pair for pair in zip(inputs.tolist(), transfers.tolist(), strict=True) if pair[1] not in settled]


def _users_of_transfers(events: GpuEvents, recorded: list[_Pair]) -> tuple[list[_Pair], list[_Pair]]:
    """Find who waits for each transfer that no record names. Return what the trace shows, and guesses."""
    compute_streams = events.stream[~events.communicates]
    transfers = np.flatnonzero(events.communicates & ~np.isin(events.stream, compute_streams))
    named = [awaited for awaited, waiting in recorded if not events.communicates[waiting]]
    unnamed = np.setdiff1d(transfers, named)
    if not len(unnamed):
        return [], []
    if records_waits(events):
        shown = _through_empty_streams(events, unnamed)
        unnamed, calls = np.setdiff1d(unnamed, [awaited for awaited, _ in shown]), np.empty(0, dtype=np.int64)
    else:
        shown, calls = [], _calls_that_wait(events)
    by_order, guessed = _by_order_of_calls(events, unnamed, calls)
    return shown + by_order, guessed


def _through_empty_streams(events: GpuEvents, transfers: Ints) -> list[_Pair]:
    """A wait for a stream with no work is for the last transfer that was launched before its event.

    FSDP and DDP's hooks wait so. Kineto omits that stream's own waits, so the chain cannot be followed.
    """
    calls, waiters, others, marked = _sync_columns(events)
    awaited = events.last_launched(np.flatnonzero(events.communicates), marked)
    waiting = _next_on_streams(events, waiters, events.trace.start[calls])
    chosen = ~np.isin(others, events.stream) & np.isin(awaited, transfers) & ~events.communicates[waiting]
    chosen &= _is_possible(events, awaited, waiting)
    return list(zip(awaited[chosen].tolist(), waiting[chosen].tolist(), strict=True))


def _by_order_of_calls(events: GpuEvents, transfers: Ints, calls: Ints) -> tuple[list[_Pair], list[_Pair]]:
    """Give each call that waits the oldest open transfer. Guess that the optimizer needs those left over."""
    trace = events.trace
    deadlines = trace.start[containing(trace, "Optimizer.step") | trace.of(SpanKind.STEP)]
    times = np.append(calls, deadlines)
    order = np.argsort(times, kind="stable")
    users = events.next_launched(np.flatnonzero(~events.communicates), times[order])
    launched_by_then = np.searchsorted(events.issued[transfers], times[order])
    open_transfers, seen = deque[int](), 0
    shown, guessed = list[_Pair](), list[_Pair]()
    for is_call, user, launched in zip(order < len(calls), users.tolist(), launched_by_then, strict=True):
        if user == UNKNOWN:
            break
        open_transfers.extend(transfers[seen:launched].tolist())
        seen = launched
        over = [one for one in open_transfers if events.end[one] <= events.start[user] + _OVERLAP_NS]
        for transfer in over[:1] if is_call else over:
            open_transfers.remove(transfer)
            (shown if is_call else guessed).append((transfer, user))
    return shown, guessed


def _count_unawaited(events: GpuEvents, guessed: list[_Pair], shown: list[_Pair], host: HostWaits) -> int:
    """Count the guesses that nothing bears out. A wait for a later event on a transfer's stream does."""
    by_gpu = np.array(shown, dtype=np.int64).reshape(-1, 2)
    by_gpu = by_gpu[~events.communicates[by_gpu[:, 1]]]
    awaited = np.append(by_gpu[:, 0], host.awaited)
    since = np.append(events.issued[by_gpu[:, 1]], host.resumes)
    streams = events.stream[awaited]
    unawaited = [
        transfer
        for transfer, user in guessed
        if not np.any(
            (streams == events.stream[transfer]) & (awaited >= transfer) & (since <= events.issued[user])
        )
    ]
    # If only the last step has any, they are waited for after the recording's end.
    steps = events.trace.steps
    if len(steps) > 1 and np.all(events.issued[unawaited] >= steps[-1].start):
        return 0
    return len(unawaited)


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
