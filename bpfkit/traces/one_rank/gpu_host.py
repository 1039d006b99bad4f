"""Where the host waits for its GPU. Its threads take turns, so they count as one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpfkit.traces.one_rank.gpu_events import GpuEvents, containing
from bpfkit.traces.spans import UNKNOWN, Ints, SpanKind

QUEUE_DEPTH = 1024  # CUDA's. A trace that shows a deeper queue sets its own.
_FULL_SHARE = 0.9  # The queue is full before its depth, as calls that launch nothing are queued too.
_LAUNCHES_PER_EDGE = 128
_SKEW_NS = 20_000  # A call may seem to return this long before what it waited for has ended.
_QUEUED_COPY_NS = 100_000


class HostWaits(NamedTuple):
    """The host goes on from each of `resumes` only once its match in `awaited` has ended."""

    resumes: Ints
    awaited: Ints
    idle_from: Ints
    idle_until: Ints


def host_waits(events: GpuEvents) -> HostWaits:
    trace = events.trace
    calls, awaited = (np.concatenate(column) for column in zip(*_blocking_calls(events), strict=True))
    holds = (awaited != UNKNOWN) & (events.end[awaited] <= trace.end[calls] + _SKEW_NS)
    calls, awaited = calls[holds], awaited[holds]
    # What a call takes once the GPU is done is the host's own work.
    resumes = np.clip(events.end[awaited], trace.start[calls], trace.end[calls])
    # While another thread launches, the host is not idle.
    launched = np.append(0, events.issued)[np.searchsorted(events.issued, resumes)]
    blocked = HostWaits(resumes, awaited, np.maximum(trace.start[calls], launched), resumes)
    waits = HostWaits(*map(np.concatenate, zip(blocked, _full_queue(events, calls), strict=True)))
    in_order = events.issued[waits.awaited] < waits.resumes
    return waits._replace(resumes=waits.resumes[in_order], awaited=waits.awaited[in_order])


def _blocking_calls(events: GpuEvents) -> Iterator[tuple[Ints, Ints]]:
    """Yield the rows of calls, each with an event that it waits for or UNKNOWN."""
    trace = events.trace
    launched = np.flatnonzero(events.call != UNKNOWN)
    on_threads = np.isin(trace.track, np.unique(trace.track[events.call[launched]]))

    # A call that does not block may outlast a short copy by chance.
    copies = launched[trace.of(SpanKind.HOST_WAIT)[events.call[launched]]]
    blocks = containing(trace, "DtoH")[events.row[copies]] | ~containing(trace, "Async")[events.call[copies]]
    copies = copies[blocks | (events.start[copies] - events.issued[copies] > _QUEUED_COPY_NS)]
    yield events.call[copies], copies

    # A large copy from pageable memory holds its call until its stream is free, but not quite to its own end.
    staged = np.setdiff1d(launched[containing(trace, "Pageable")[events.row[launched]]], copies)
    staged = staged[trace.end[events.call[staged]] - events.start[staged] > _QUEUED_COPY_NS]
    yield events.call[staged], events.previous[staged]

    frees = trace.named({"cudaFree", "hipFree"})
    for_all = on_threads & (containing(trace, "DeviceSynchronize", "CtxSynchronize") | frees)
    calls = np.flatnonzero(for_all)
    named, waiters, streams, recorded = np.array(trace.syncs, dtype=np.int64).reshape(-1, 4).T
    # A record that names a stream with no work does not tell what that stream waited for.
    by_host = (waiters == UNKNOWN) & on_threads[named] & np.isin(streams, events.stream)
    for stream, on_it in events.streams.items():
        yield calls, events.last_launched(on_it, trace.start[calls])
        chosen = by_host & (streams == stream)
        yield named[chosen], events.last_launched(on_it, recorded[chosen])

    unnamed = on_threads & trace.of(SpanKind.HOST_WAIT) & ~for_all
    unnamed[named[by_host]] = unnamed[events.call[launched]] = False
    calls = np.flatnonzero(unnamed)
    last = events.last_ended(trace.end[calls] + _SKEW_NS)
    yield calls, np.where(events.issued[last] < trace.start[calls], last, events.last_ended(trace.end[calls]))


def _full_queue(events: GpuEvents, blocking_calls: Ints) -> HostWaits:
    """Hold the host a queue's depth ahead at most. An edge for every so many launches is enough for that."""
    places = np.arange(len(events))
    queued = places - np.searchsorted(np.sort(events.end), events.issued)
    depth = max(int(queued.max()), QUEUE_DEPTH)
    is_full = queued >= _FULL_SHARE * depth
    lengths = events.sent - events.issued
    usual = int(np.median(lengths[~is_full]))
    held = np.flatnonzero(is_full & (lengths > 2 * usual) & ~np.isin(events.call, blocking_calls))
    last_held = held[np.diff(held // _LAUNCHES_PER_EDGE, append=len(events)) > 0]
    freed_by = events.last_ended(events.sent[last_held])
    last_held, freed_by = last_held[freed_by != UNKNOWN], freed_by[freed_by != UNKNOWN]
    others = places[depth::_LAUNCHES_PER_EDGE]
    others = others[events.end[others - depth] <= events.issued[others]]
    return HostWaits(
        np.append(events.sent[last_held], events.issued[others]),
        np.append(freed_by, others - depth),
        events.issued[held] + usual,
        events.sent[held],
    )
