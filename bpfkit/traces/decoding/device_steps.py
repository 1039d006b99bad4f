"""Bounds steps by the work that they launched, as a GPU may run far behind its host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpfkit.traces.spans import (
    DEVICE_WORK,
    ON_DEVICE,
    UNKNOWN,
    Ints,
    Mask,
    SpanKind,
    StepSpan,
    Sync,
    Trace,
    Track,
)

QUEUED_NS = 1_000_000  # An idle GPU starts a kernel within microseconds of its launch.
NO_LAUNCHES = "its steps are the host's, as no launches were recorded; a GPU that runs behind takes longer"


class SyncRecord(NamedTuple):
    """A `Sync` as a profiler tells it, with correlation ids for calls."""

    call: int
    waiter: Track | None  # None for the host.
    awaited: Track
    marked_by: int  # The call that recorded the event, or else `call`.


def link_launches(trace: Trace, correlation: Ints) -> Ints:
    """Set when device work was issued, and return the row of each row's launching call, or UNKNOWN."""
    on_device = trace.of(*ON_DEVICE)
    calls = np.flatnonzero(~on_device & (correlation >= 0))
    trace.launch = launch = np.full(len(correlation), UNKNOWN)
    if len(calls):
        calls = calls[np.argsort(correlation[calls], kind="stable")]
        wanted = correlation[on_device]
        nearest = calls[np.minimum(np.searchsorted(correlation[calls], wanted), len(calls) - 1)]
        launch[on_device] = np.where(correlation[nearest] == wanted, nearest, UNKNOWN)
        trace.issued = np.where(on_device, np.where(launch >= 0, trace.start[launch], UNKNOWN), trace.start)
    return launch


def link_syncs(trace: Trace, correlation: Ints, records: Sequence[SyncRecord]) -> None:
    """Keep the records whose calls and waiters are in the trace."""
    if not records:
        return
    calls = np.flatnonzero(trace.of(SpanKind.LAUNCH, SpanKind.HOST_WAIT) & (correlation >= 0))
    rows = dict(zip(correlation[calls].tolist(), calls.tolist(), strict=True))
    tracks: dict[Track | None, int] = {track: number for number, track in enumerate(trace.tracks)}
    tracks[None] = UNKNOWN
    trace.syncs = [
        Sync(rows[call], tracks[waiter], tracks.get(awaited, UNKNOWN), int(trace.start[rows[marked_by]]))
        for call, waiter, awaited, marked_by in records
        if call in rows and marked_by in rows and waiter in tracks
    ]


def mark_blocking_copies(trace: Trace, launch: Ints) -> None:
    """Count a call that outlasts its copy as a wait, since the copy queued behind the GPU's other work."""
    copies = np.flatnonzero(trace.of(SpanKind.DEVICE_COPY) & (launch >= 0))
    calls = launch[copies][trace.end[launch[copies]] >= trace.end[copies]]
    trace.kind[calls[trace.kind[calls] == SpanKind.LAUNCH]] = SpanKind.HOST_WAIT


def bound_by_device(trace: Trace, correlation: Ints, launch: Ints) -> None:
    """Move each edge of a step to when all the work launched before it had ended, if that is later."""
    work = np.flatnonzero(trace.of(*DEVICE_WORK))
    if not trace.steps or not len(work):
        return
    launched = work[launch[work] != UNKNOWN]
    if not len(launched):
        trace.notes.append(NO_LAUNCHES)
        return
    launched = launched[np.argsort(trace.issued[launched])]
    backlog = _backlog(trace, work[launch[work] == UNKNOWN], launched, correlation)
    free = trace.end[backlog].max(initial=_end_of_unseen_backlog(trace, launched, launch))
    done_after = np.maximum.accumulate(np.append(free, trace.end[launched]))  # By the number of launches.

    def on_device(host_times: Ints) -> Ints:
        return np.maximum(host_times, done_after[np.searchsorted(trace.issued[launched], host_times)])

    number, host_start, host_end = np.array(trace.steps).T
    start, end = on_device(host_start), on_device(host_end)
    trace.device_steps = list(map(StepSpan, number.tolist(), start.tolist(), end.tolist()))


def _backlog(trace: Trace, unlaunched: Ints, launched: Ints, correlation: Ints) -> Ints:
    """Choose the work that was launched before the recording began. Ids count up with each launch."""
    ids = correlation[unlaunched]
    ran_first = trace.start[unlaunched] < trace.start[launched].min()
    earlier: Mask = np.where(ids == UNKNOWN, ran_first, ids < correlation[launched].min())
    return unlaunched[earlier]


def _end_of_unseen_backlog(trace: Trace, launched: Ints, launch: Ints) -> int:
    """Find when the GPU finished work that was not recorded, from what had to wait for that."""
    waits = np.flatnonzero(trace.of(SpanKind.HOST_WAIT))
    waits = waits[trace.end[waits] <= trace.issued[launched[0]]]
    blocked = waits[trace.end[waits] - trace.start[waits] > QUEUED_NS]
    free = int(trace.end[blocked].max(initial=trace.start.min()))
    kernels = launched[trace.kind[launched] != SpanKind.DEVICE_COPY]  # A copy need not wait for kernels.
    if not len(kernels):
        return free
    first = kernels[trace.start[kernels].argmin()]
    copies_before = launched[trace.start[launched] < trace.start[first]]
    could_start = trace.end[np.append(copies_before, launch[first])].max()
    return int(trace.start[first]) if trace.start[first] - could_start > QUEUED_NS else free
