"""The program of a rank that computes on a GPU. It has points only where the host and the streams meet."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.gpu_events import GpuEvents, containing
from bpfkit.traces.one_rank.gpu_host import HostWaits, host_waits
from bpfkit.traces.one_rank.gpu_streams import Starts, explain_starts, records_waits
from bpfkit.traces.one_rank.program import (
    NotReplayable,
    Program,
    SyncPoint,
    SyncPointKey,
    Work,
    steps_to_replay,
)
from bpfkit.traces.spans import UNKNOWN, Ints, SpanKind, Trace

Lengths = NDArray[np.float64]  # A row for each edge or event, and a column for each sort of work.

# Most launches never delay the GPU. One gets an edge if it would with the GPU's work scaled by one of these.
_GPU_RATIOS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 100)
_NOTABLE_SHARE = 0.01
_GUESSED = "the trace does not show where some transfers are waited for, so that is put before the optimizer"
_UNEXPLAINED = "the GPU started some work late for no cause that the trace shows, and those delays are kept"


def gpu_program(trace: Trace) -> Program:
    chosen = steps_to_replay(trace.steps, len(trace.collectives))
    if trace.of(SpanKind.HOST_COMM).any():
        raise NotReplayable("it computes on GPUs but communicates from the CPU; profile it with NCCL")
    if trace.no_comm:
        raise NotReplayable(trace.no_comm)
    if trace.launch is None or not trace.device_steps:
        raise NotReplayable(
            "the trace has kernels but no launches; record one with `bpfkit run --profile torch`"
        )
    steps, host_steps = trace.device_steps[chosen], trace.steps[chosen]
    began, host_ends = steps[0].start, np.array([step.end for step in host_steps])
    events = GpuEvents.of(trace, trace.launch, began, host_steps[-1].end)
    if not len(events):
        raise NotReplayable("the GPU ran nothing in the recorded steps; profile steps that train")

    program = Program(
        steps, is_data_parallel=bool(containing(trace, "DistributedDataParallel.forward").any())
    )
    waits = host_waits(events)
    starts = explain_starts(events, waits)
    host = _Host(program, trace, waits, host_ends)
    lasts = np.array([events.last_launched(on_it, host_ends) for on_it in events.streams.values()])
    ends = _add_streams(program, events, starts, host, np.append(waits.awaited, lasts[lasts != UNKNOWN]))
    program.edges.add_all(ends[waits.awaited], host.point_at(waits.resumes))

    step_ends = _new_points(program, len(steps))
    program.step_ends = step_ends.tolist()
    program.edges.add_all(host.point_at(host_ends), step_ends)
    for last in lasts:
        program.edges.add_all(ends[last[last != UNKNOWN]], step_ends[last != UNKNOWN])
    # A host that began ahead of its GPU gains that lead only once, so all of its work bounds the steps.
    whole = host.work_between(np.array([host_steps[0].start]), host_ends[-1:])
    if host_steps[0].start < began and whole.sum() <= steps[-1].end - began:
        program.edges.add_all(np.array([0]), step_ends[-1:], whole)

    if records_waits(events):  # Without records, whole traces have such transfers too.
        program.unawaited_transfers = starts.guessed_users
    if starts.guessed_users:
        program.guesses.append(_GUESSED)
    if starts.unexplained_ns.sum() > _NOTABLE_SHARE * (steps[-1].end - began):
        program.guesses.append(_UNEXPLAINED)
    return program


class _Host:
    """The host's chain of points. What it did before the GPU began the first step is done at point 0."""

    def __init__(self, program: Program, trace: Trace, waits: HostWaits, step_ends: Ints) -> None:
        self._began = began = program.steps[0].start
        self._idle = Blocks.covering(waits.idle_from, waits.idle_until)
        loads = containing(trace, "enumerate(DataLoader)")
        self._loading = Blocks.covering(trace.start[loads], trace.end[loads]) - self._idle
        self._times = times = np.unique(np.concatenate([[began], waits.resumes, step_ends]).clip(began))
        self._points = points = np.append(0, _new_points(program, len(times) - 1))
        program.edges.add_all(points[:-1], points[1:], self.work_between(times[:-1], times[1:]))

    def point_at(self, times: Ints) -> Ints:
        """Find the last point by each time."""
        return self._points[self._place(times)]

    def work_until(self, sent: Ints, issued: Ints) -> Lengths:
        """Measure the work from the last point before each call until it had sent its event."""
        return self.work_between(self._times[self._place(issued)], sent.clip(self._began))

    def work_between(self, starts: Ints, ends: Ints) -> Lengths:
        work = np.zeros((len(starts), len(Work)))
        work[:, Work.DATA] = data = self._loading.length_within(starts, ends)
        work[:, Work.HOST] = ends - starts - self._idle.length_within(starts, ends) - data
        return work

    def _place(self, times: Ints) -> Ints:
        return np.searchsorted(self._times, times.clip(self._began), "right") - 1


def _add_streams(program: Program, events: GpuEvents, starts: Starts, host: _Host, awaited: Ints) -> Ints:
    """Fold each run of events that meets no other lane into one point. Return each event's point."""
    sync_points = _transfers(events)
    transfers = np.array(list(sync_points.values()), dtype=np.int64)
    work = np.zeros((len(events), len(Work)))
    work[np.arange(len(events)), events.work] = events.end - events.start
    work[transfers] = 0
    work[:, Work.LAUNCH], work[:, Work.UNEXPLAINED] = starts.gap_ns, starts.unexplained_ns

    is_awaited = np.isin(np.arange(len(events)), np.concatenate([awaited, starts.awaited, transfers]))
    opens = (events.previous == UNKNOWN) | is_awaited[events.previous]
    opens[starts.waiting] = opens[transfers] = True
    order = np.concatenate(list(events.streams.values()))
    run = np.cumsum(opens[order]) - 1
    so_far = np.cumsum(work[order], axis=0)
    run_ends = np.flatnonzero(np.diff(run, append=len(run)))
    work[order] += so_far[run_ends[run]] - so_far  # From here on, it is the work left in the event's run.
    reached = np.empty(len(events), dtype=np.int64)
    reached[order] = _new_points(program, len(run_ends))[run]
    ends = reached.copy()
    ends[transfers] = _new_points(program, len(transfers))
    for key, event in sync_points.items():
        program.sync_points[key] = SyncPoint(int(reached[event]), int(ends[event]), int(events.end[event]))

    queued = np.flatnonzero(opens & (events.previous != UNKNOWN))
    program.edges.add_all(ends[events.previous[queued]], reached[queued], work[queued])
    program.edges.add_all(ends[starts.awaited], reached[starts.waiting], work[starts.waiting])
    sources, on_host = host.point_at(events.issued), host.work_until(events.sent, events.issued)
    rivals = np.cumsum(opens[order] | (np.diff(sources[order], prepend=0) != 0)) - 1
    launches = order[np.unique(np.concatenate(list(_decisive(rivals, on_host[order], work[order]))))]
    work[:, Work.LAUNCH] += starts.launch_ns - starts.gap_ns
    program.edges.add_all(sources[launches], reached[launches], on_host[launches] + work[launches])
    return ends


def _decisive(rivals: Ints, on_host: Lengths, on_gpu: Lengths) -> Iterator[Ints]:
    """For each of some conditions, find the launch with the longest path in each group of rivals."""
    firsts = np.flatnonzero(np.diff(rivals, prepend=-1))
    host, gpu, places = on_host.sum(axis=1), on_gpu.sum(axis=1), np.arange(len(rivals))
    for paths in (on_host[:, Work.HOST] + gpu, *(host + ratio * gpu for ratio in _GPU_RATIOS)):
        is_longest = paths == np.maximum.reduceat(paths, firsts)[rivals]
        yield np.maximum.reduceat(np.where(is_longest, places, 0), firsts)


def _transfers(events: GpuEvents) -> dict[SyncPointKey, int]:
    trace, kernels = events.trace, np.flatnonzero(events.communicates)
    known = {(one.start, one.end) for one in trace.collectives}
    known |= {(one.start, one.end) for one in trace.endpoints}
    keys = zip(
        trace.start[events.row[kernels]].tolist(), trace.end[events.row[kernels]].tolist(), strict=True
    )
    return {key: event for key, event in zip(keys, kernels.tolist(), strict=True) if key in known}


def _new_points(program: Program, count: int) -> Ints:
    program.point_count += count
    return np.arange(program.point_count - count, program.point_count)
