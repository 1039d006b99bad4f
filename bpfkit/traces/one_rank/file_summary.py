"""Boils one file down to the little that is needed to compare it with the others."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bpfkit.errors import InputError
from bpfkit.traces.decoding.inflation import TooInflated
from bpfkit.traces.decoding.stream import NotATrace
from bpfkit.traces.files.trace_file import TraceFile
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank import breakdown, hotspots
from bpfkit.traces.one_rank.faults import faults_as_refusals
from bpfkit.traces.one_rank.program import NotReplayable, Program
from bpfkit.traces.one_rank.programs import program_of
from bpfkit.traces.one_rank.step_census import StepCensus, only_steps, take_census
from bpfkit.traces.one_rank.timeline import StepTimeline, step_timeline
from bpfkit.traces.readers import READERS, CommPatterns, Reader, reader_for
from bpfkit.traces.spans import (
    UNKNOWN,
    YEAR_2001_NS,
    Ints,
    Mask,
    Route,
    SpanKind,
    StepSpan,
    Trace,
    TraceOrigin,
    step_numbers,
)

SAME_SIZE_ON_ALL_RANKS = ("all_reduce", "all_gather", "reduce_scatter")


class SeriesKey(NamedTuple):
    """Collectives that every member of a group issues in the same order."""

    group: str
    op: str
    group_size: int
    step: int | None  # None where the profiler numbers them itself.
    runs_as: str


class Series(NamedTuple):
    ids: Ints
    step: Ints
    size: Ints
    start: Ints
    end: Ints


class Endpoints(NamedTuple):
    """The sends or the receives of one route, in order. The columns are those of `Endpoint`."""

    step: Ints
    size: Ints
    start: Ints
    awaited: Ints
    end: Ints

    def chosen(self, mask: Mask) -> Self:
        return type(self)(*(column[mask] for column in self))

    def less(self, offset: int) -> Self:
        """Move to a clock that is `offset` behind."""
        return self._replace(start=self.start - offset, awaited=self.awaited - offset, end=self.end - offset)


@dataclass(eq=False)
class FileSummary:
    """What is kept of one file. It is small, as it comes back from a worker and all are held at once."""

    source: TraceFile
    origin: TraceOrigin
    start: int
    spans: int
    on_gpu: bool
    moves_on_gpu: bool  # Its transfers are kernels.
    steps: list[StepSpan]
    windows: list[StepSpan]  # The steps as they were measured, or else the whole recording.
    step_times: list[breakdown.StepTimes]
    totals: breakdown.Totals
    no_compute: str | None
    no_comm: str | None
    unlaunched: int
    census: StepCensus  # Of all its steps, also those that are left out.
    kernels: hotspots.Tallies
    operators: hotspots.Tallies
    series: dict[SeriesKey, Series]
    shares: dict[SeriesKey, Ints]  # Each collective's `share`.
    endpoints: dict[Route, Endpoints]
    stalled: Blocks
    ready: Ints | None
    timeline: StepTimeline | None
    notes: list[str]
    program: Program | str | None  # If it was asked for; or the reason that there is none.
    # Settled once all the files are known.
    rank: int = UNKNOWN
    host: str | None = None
    clock_offset: int = 0  # This file's clock minus the common one, in nanoseconds.
    clock_error: int | None = None  # Of the offset that the run measured.
    clock_known: bool = False

    @property
    def reader(self) -> Reader:
        return READERS[self.origin.format]

    @property
    def communicates(self) -> bool:
        return bool(self.series or self.endpoints)

    @property
    def has_wall_clock(self) -> bool:
        return self.start > YEAR_2001_NS


@dataclass(frozen=True)
class SummaryOptions:
    comm: CommPatterns = ()
    timeline_step: int | None = None
    with_program: bool = False


def _program_or_reason(trace: Trace) -> Program | str:
    try:
        with faults_as_refusals():
            return program_of(trace)
    except NotReplayable as reason:
        return str(reason)


def summarise_file(options: SummaryOptions, source: TraceFile) -> list[FileSummary] | str:
    """Summarise each rank of a file, or say why that cannot be done."""
    try:
        reader = reader_for(source.path)
        return [
            _summarise(
                reader.read_process(source.path, process, options.comm),
                replace(source, process=process, place=place),
                options,
            )
            for place, process in enumerate(reader.processes(source.path))
        ]
    except TooInflated as error:
        raise InputError(f"{source.name}: {error}") from None
    except NotATrace as reason:
        return str(reason)
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def summarise_again(options: SummaryOptions, wanted: tuple[TraceFile, frozenset[int]]) -> FileSummary:
    """Summarise some steps of a rank that `summarise_file` has read."""
    source, steps = wanted
    trace = reader_for(source.path).read_process(source.path, source.process, options.comm)
    return _summarise(trace, source, options, steps)


def _summarise(
    trace: Trace, source: TraceFile, options: SummaryOptions, steps: frozenset[int] | None = None
) -> FileSummary:
    work = breakdown.find_work(trace)
    unlaunched = breakdown.unlaunched(trace)
    step_times = breakdown.step_times(trace, work)
    census = take_census(trace, step_times)
    recorded = trace.timed_steps
    counted = np.ones(len(trace.start), dtype=np.bool_)
    if steps:
        trace = only_steps(trace, steps)
        step_times = [step for step in step_times if step.number in steps]
        counted = (trace.issued >= trace.steps[0].start) & (trace.issued < trace.steps[-1].end)
    series, shares = _series(trace)
    windows = trace.timed_steps or [breakdown.whole_recording(trace, work)]
    drawn: StepSpan | None = windows[len(windows) // 2]
    if recorded and options.timeline_step is not None:
        drawn = next((step for step in recorded if step.number == options.timeline_step), None)
    return FileSummary(
        source,
        trace.origin,
        start=int(trace.start.min()),
        spans=len(trace.start),
        on_gpu=work.on_gpu,
        moves_on_gpu=bool(trace.of(SpanKind.DEVICE_COMM).any()),
        steps=trace.steps,
        windows=windows,
        step_times=step_times,
        totals=breakdown.totals(trace, work),
        no_compute=breakdown.why_compute_is_unknown(trace, step_times),
        no_comm=trace.no_comm,
        unlaunched=int(unlaunched.sum()),
        census=census,
        kernels=hotspots.kernels(trace, counted & ~unlaunched),
        operators=hotspots.operators(trace, counted),
        series=series,
        shares=shares,
        endpoints=_endpoints(trace),
        stalled=breakdown.stalled(trace, work),
        ready=trace.ready,
        timeline=step_timeline(trace, work, drawn) if drawn else None,
        notes=trace.notes,
        program=_program_or_reason(trace) if options.with_program else None,
    )


def _series(trace: Trace) -> tuple[dict[SeriesKey, Series], dict[SeriesKey, Ints]]:
    steps = step_numbers(trace.steps, np.array([one.issued for one in trace.collectives], dtype=np.int64))
    grouped = defaultdict(list)
    for one, step in zip(trace.collectives, steps.tolist(), strict=True):
        within = step if one.sequence == UNKNOWN else None
        key = SeriesKey(one.group, one.op, one.group_size, within, one.runs_as or one.op)
        # gloo's threads can start two all-reduces in either order, but their sizes agree on every rank.
        order = (one.sequence, one.size if one.op in SAME_SIZE_ON_ALL_RANKS else 0, one.issued)
        grouped[key].append((*order, step, one.size, one.start, one.end, one.share))
    series, shares = {}, {}
    for key, rows in grouped.items():
        sequence, _, _, *columns, shares[key] = np.array(sorted(rows), dtype=np.int64).T.copy()
        series[key] = Series(sequence if key.step is None else np.arange(len(rows)), *columns)
    return series, shares


def _endpoints(trace: Trace) -> dict[Route, Endpoints]:
    ordered = sorted(trace.endpoints, key=lambda one: one.issued)
    steps = step_numbers(trace.steps, np.array([one.issued for one in ordered], dtype=np.int64))
    grouped = defaultdict(list)
    for one, step in zip(ordered, steps.tolist(), strict=True):
        grouped[one.route].append((step, one.size, one.start, one.awaited, one.end))
    return {route: Endpoints(*np.array(rows, dtype=np.int64).T.copy()) for route, rows in grouped.items()}
