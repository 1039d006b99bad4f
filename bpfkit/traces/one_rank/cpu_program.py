"""The program of a rank that computes on the CPU.

bpfkit's profiler marks the waits that Python makes. Any other leaves only a hole in the main thread.
"""

import re
from bisect import bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.hotspots import ONLY_WAIT
from bpfkit.traces.one_rank.program import (
    NotReplayable,
    Program,
    SyncPoint,
    SyncPointKey,
    ThreadPool,
    Work,
    steps_to_replay,
)
from bpfkit.traces.spans import Ints, Mask, SpanKind, Trace

# These two only place waits that have no mark. A worker may close its span after the main thread has gone on,
# by as much as the scheduler's latency (Linux's sched_latency_ns).
_CLOSED_LATE_NS = 6_000_000
_REAL_HOLE_NS = 300_000  # A shorter hole is taken for Python's own time between two operators.
_GLOO_THREADS = 2  # For each group: the default of ProcessGroupGloo::Options.
_CALL_MARK = re.compile(r"Collective#(\d+)(?: root (\d{1,9}))?")
_GUESSED = (
    "the trace does not show where some collectives are waited for, so that is put before the optimizer"
)


class _Wait(NamedTuple):
    start: int
    end: int
    is_guess: bool = False


class _MarkedCall(NamedTuple):
    start: int
    end: int
    root: int | None
    wait: _Wait | None


class _Part(NamedTuple):
    """The rank's part in a transfer, in recorded times."""

    key: SyncPointKey
    called: int
    start: int
    waits_from: int
    resumes: int
    worker: int | None = None  # The track of the thread that runs it.
    is_from_main: bool = True
    root: int | None = None


class _MainThread:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        tracks = trace.track[trace.of(SpanKind.STEP)]
        self.rows = trace.track == np.bincount(tracks if len(tracks) else trace.track).argmax()
        operators = self.rows & trace.of(SpanKind.OPERATOR)
        self.operators = self._covered(operators)
        self.loading = self._covered(self._named("enumerate(DataLoader)"))
        self.has_ddp = bool(self._named("DistributedDataParallel.forward").any())
        self._backward = self._named("autograd::engine::evaluate_function")
        self._backward_ends = np.sort(trace.end[self._backward])
        self._optimizer_starts = self._starts("Optimizer.step", "ProfilerStep#")
        self._copy_starts = self._starts("torch.distributed.ddp.reducer::copy_bucket_to_grad")
        self._use_starts = self._starts(*ONLY_WAIT, "FSDP::all_gather_copy_out")
        # Code that waits runs between the operators that do the arithmetic, though maybe inside others.
        busy = self._named("aten::") | (self._backward & self.has_ddp)
        busy |= self.rows & trace.of(SpanKind.COMM_CALL) & self._named("c10d::")
        # A functional collective, as DTensor's, is waited for inside the operator that uses its result.
        working = self._covered(busy) - self._covered(self._named(*ONLY_WAIT))
        holes = Blocks(trace.start.min(keepdims=True), trace.end.max(keepdims=True)) - working
        self._hole_starts, self._hole_ends = holes.start, holes.end
        self._marked_calls = self._read_marks()

    def marked_call(self, called: int) -> _MarkedCall | None:
        place = bisect_right(self._marked_calls, called, key=lambda call: call.start) - 1
        return self._marked_calls[place] if place >= 0 and called <= self._marked_calls[place].end else None

    def wait_for(self, called: int, end: int) -> _Wait:
        """Find when the thread waited for a collective that was called and ended at these times."""
        if (call := self.marked_call(called)) and call.wait:
            return _Wait(call.wait.start, min(max(end, call.wait.start), call.wait.end))
        if self.has_ddp and self._is_in_backward(called):
            backward_end = self._end_of_backward(called)
            needed = max(end, backward_end)
            return self._hole_at(end, backward_end, 0) or _Wait(needed, needed)
        return (
            self._hole_after(called, end) or self._hole_at(end, called, _REAL_HOLE_NS) or self._next_use(end)
        )

    def _read_marks(self) -> list[_MarkedCall]:
        trace, calls = self._trace, []
        rows = np.flatnonzero(self._named("Collective#", "Wait#"))
        spans: dict[str, _Wait] = {}
        for row in rows[np.argsort(trace.start[rows])]:  # Only the first wait for a result can hold it up.
            spans.setdefault(trace.names[trace.name[row]], _Wait(int(trace.start[row]), int(trace.end[row])))
        for name, span in spans.items():
            if mark := _CALL_MARK.fullmatch(name):
                root = int(mark[2]) if mark[2] else None
                calls.append(_MarkedCall(span.start, span.end, root, spans.get(f"Wait#{mark[1]}")))
        return calls

    def _hole_after(self, called: int, end: int) -> _Wait | None:
        """Give the hole that follows a call, if it lasts until the transfer's end. Then the call blocked."""
        place = min(int(np.searchsorted(self._hole_starts, called)), len(self._hole_starts) - 1)
        start, resumed = int(self._hole_starts[place]), int(self._hole_ends[place])
        if resumed >= end or end - resumed < min(_CLOSED_LATE_NS, resumed - start):
            return _Wait(start, max(start, min(end, resumed)))
        return None

    def _next_use(self, end: int) -> _Wait:
        """Place a wait that cost nothing before the next operator that is known to wait, or the optimizer."""
        used, stepped = _next(self._use_starts, end), _next(self._optimizer_starts, end)
        needed = min(filter(None, (used, stepped)), default=end)
        return _Wait(needed, needed, is_guess=needed != used)

    def _hole_at(self, end: int, earliest: int, shortest: int) -> _Wait | None:
        """Find the longest hole that a transfer's end may have closed."""
        recent = int(np.searchsorted(self._hole_ends, end - _CLOSED_LATE_NS))
        first = max(recent, int(np.searchsorted(self._hole_starts, earliest)))
        last = np.searchsorted(self._hole_starts, end)
        starts, ends = self._hole_starts[first:last], np.minimum(self._hole_ends[first:last], end)
        if not len(starts) or (ends - starts).max() < shortest:
            return None
        longest = (ends - starts).argmax()
        return _Wait(int(starts[longest]), int(ends[longest]))

    def _is_in_backward(self, time: int) -> bool:
        """Tell whether DDP's reducer is at work. It waits for all buckets only once backward is over."""
        ended = np.searchsorted(self._backward_ends, time)
        return bool(ended < len(self._backward_ends) and self._end_of_backward(time) >= time)

    def _end_of_backward(self, time: int) -> int:
        finish = min(
            filter(None, (_next(self._copy_starts, time), _next(self._optimizer_starts, time))),
            default=int(self._trace.end.max()),
        )
        ended = int(np.searchsorted(self._backward_ends, finish, "right"))
        return int(self._backward_ends[max(ended - 1, 0)])

    def _named(self, *beginnings: str) -> Mask:
        names = {name for name in self._trace.names if name.startswith(beginnings)}
        chosen: Mask = self.rows & self._trace.named(names)
        return chosen

    def _starts(self, *beginnings: str) -> Ints:
        return np.sort(self._trace.start[self._named(*beginnings)])

    def _covered(self, rows: Mask) -> Blocks:
        return Blocks.covering(self._trace.start[rows], self._trace.end[rows])


def _next(times: Ints, after: int) -> int | None:
    place = np.searchsorted(times, after)
    return int(times[place]) if place < len(times) else None


def cpu_program(trace: Trace) -> Program:
    steps = trace.steps[steps_to_replay(trace.steps, len(trace.collectives))]
    if not trace.of(SpanKind.OPERATOR).any():
        raise NotReplayable("the trace has no operators; record one with `bpfkit run --profile torch`")
    main, first, last = _MainThread(trace), steps[0].start, steps[-1].end
    program = Program(steps, is_data_parallel=main.has_ddp)
    messages = [
        _Part((one.start, one.end), one.start, one.start, one.awaited, one.end) for one in trace.endpoints
    ]
    parts = [part for part in (*_collectives(trace, main, program), *messages) if first <= part.called < last]
    parts.sort(key=lambda part: part.start)

    times = {first, *(step.end for step in steps), *(part.resumes for part in parts)}
    times |= {part.called for part in parts if part.is_from_main}
    point_at = _chain(program, main, sorted(times), parts)
    program.step_ends = [point_at[step.end] for step in steps]
    _join(program, parts, point_at, _pools(trace, parts))
    return program


def _collectives(trace: Trace, main: _MainThread, program: Program) -> list[_Part]:
    """Pair each collective with its call. They share no id, but workers take the calls in order."""
    is_call = trace.named(
        {name for name in trace.names if name.startswith("c10d::")} - {"c10d::send", "c10d::recv_"}
    )
    calls = np.flatnonzero(is_call)[np.argsort(trace.start[is_call])]
    transfers = np.flatnonzero(trace.of(SpanKind.HOST_COMM))
    worker_at = dict(zip(trace.start[transfers].tolist(), trace.track[transfers].tolist(), strict=True))
    collectives = sorted(trace.collectives, key=lambda one: one.start)
    if collectives and not len(calls):
        raise NotReplayable(
            "the trace has collectives but not their calls; record one with `bpfkit run --profile torch`"
        )
    latest = np.searchsorted(trace.start[calls], [one.start for one in collectives], "right") - 1
    if len(calls) == len(collectives):
        latest = np.minimum(latest, np.arange(len(calls)))
    parts: list[_Part] = []
    for one, place in zip(collectives, latest.tolist(), strict=True):
        if place < 0:
            continue  # It was called before the recording began.
        called, is_from_main = int(trace.start[calls[place]]), bool(main.rows[calls[place]])
        begun = called
        if not is_from_main:  # A hook's later collectives are waited for with the one that began its chain.
            begun = next((part.called for part in reversed(parts) if part.is_from_main), called)
        waits_from, resumes, is_guess = main.wait_for(begun, one.end)
        if is_guess and _GUESSED not in program.guesses:
            program.guesses.append(_GUESSED)
        key, worker, marked = (one.start, one.end), worker_at[one.start], main.marked_call(called)
        root = marked.root if marked else None
        parts.append(_Part(key, called, one.start, waits_from, resumes, worker, is_from_main, root))
    return parts


def _chain(program: Program, main: _MainThread, times: list[int], parts: list[_Part]) -> dict[int, int]:
    """Give the main thread a point at each of these times, with the work between them."""
    starts, ends = np.array(times[:-1], dtype=np.int64), np.array(times[1:], dtype=np.int64)
    waits = np.array([(part.waits_from, part.resumes) for part in parts], dtype=np.int64).reshape(-1, 2)
    waiting = Blocks.covering(waits[:, 0], waits[:, 1])
    data = (main.loading - waiting).length_within(starts, ends)
    operators = (main.operators - main.loading - waiting).length_within(starts, ends)
    host = ends - starts - waiting.length_within(starts, ends) - data - operators
    points = [0, *(program.new_point() for _ in starts)]
    lengths = zip(host.tolist(), data.tolist(), operators.tolist(), strict=True)
    for (source, target), work in zip(pairwise(points), lengths, strict=True):
        program.link(source, target, dict(zip((Work.HOST, Work.DATA, Work.OPERATOR), work, strict=True)))
    return dict(zip(times, points, strict=True))


@dataclass
class _Pool:
    """A group's worker threads, which take its collectives in order."""

    workers: set[int] = field(default_factory=set)  # Their tracks.
    users: list[SyncPoint] = field(default_factory=list)
    last_start: int = 0
    last_ends: list[int] = field(default_factory=list)  # One for each thread that has had work, in order.

    @property
    def threads(self) -> int:
        return max(len(self.workers), _GLOO_THREADS)

    @property
    def was_free(self) -> int:
        """When it could take the next, in the recording."""
        return max(self.last_start, self.last_ends[0] if len(self.last_ends) == self.threads else 0)

    def add(self, start: int, sync_point: SyncPoint) -> None:
        self.users.append(sync_point)
        self.last_start = start
        self.last_ends = sorted([*self.last_ends, sync_point.end])[-self.threads :]


def _pools(trace: Trace, parts: list[_Part]) -> dict[int, _Pool]:
    """Give each worker's track its pool. Where the trace names no groups, all share one."""
    by_group, by_worker = defaultdict[str | None, _Pool](_Pool), {}
    for worker in {part.worker for part in parts if part.worker is not None}:
        by_worker[worker] = by_group[trace.origin.group_of_thread.get(str(trace.tracks[worker][1]))]
        by_worker[worker].workers.add(worker)
    return by_worker


def _join(program: Program, parts: list[_Part], point_at: dict[int, int], pools: dict[int, _Pool]) -> None:
    """Give each part its sync point, between its call and its wait."""
    ended: list[tuple[int, int]] = []  # Each earlier part's end with its point, in order.
    for part in parts:
        end = min(part.key[1], max(part.resumes, part.start))
        awaited = part.waits_from if part.worker is None else 0
        sync_point = SyncPoint(program.new_point(), program.new_point(), end, awaited, part.root)
        program.sync_points[part.key] = sync_point
        if part.is_from_main:
            asked, cause = part.called, point_at[part.called]
        else:  # A callback of the collective that ended last.
            earlier = bisect_right(ended, (part.called, program.point_count))
            asked, cause = ended[earlier - 1] if earlier else (part.called, 0)
        if part.worker is not None:
            pool = pools[part.worker]
            asked = max(asked, pool.was_free)
            if pool.users:
                program.link(pool.users[-1].arrives, sync_point.arrives)
            pool.add(part.start, sync_point)
        program.link(cause, sync_point.arrives, {Work.HOST: max(part.start - asked, 0)})
        program.link(sync_point.done, point_at[part.resumes])
        insort(ended, (end, sync_point.done))
    distinct = {id(pool): pool for pool in pools.values()}.values()
    program.pools = [ThreadPool(pool.threads, pool.users) for pool in distinct]
