"""Every figure that a run or a set of traces yields."""

import os
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from bpfkit.errors import InputError
from bpfkit.host.checks import BREAKDOWN
from bpfkit.protocol.record import RecordedCondition
from bpfkit.protocol.results import CheckResult, CheckState
from bpfkit.records.metrics import MetricPoint
from bpfkit.records.run import Run
from bpfkit.traces import trust
from bpfkit.traces.all_ranks import rank_rows
from bpfkit.traces.all_ranks.algorithms import Range
from bpfkit.traces.all_ranks.bandwidth import (
    Transfers,
    busiest_link_bps,
    bytes_per_step,
    collective_rows,
    overall_bus_bps,
    transfers_of,
)
from bpfkit.traces.all_ranks.recording import (
    Recording,
    compile_patterns,
    coverage_notes,
    nothing_to_read,
    read_recording,
)
from bpfkit.traces.all_ranks.rows import (
    Arrivals,
    Breakdown,
    CollectiveRow,
    Hotspot,
    RankRow,
    StallRow,
    StepRow,
)
from bpfkit.traces.all_ranks.stages import stall_rows
from bpfkit.traces.all_ranks.stragglers import find_stragglers
from bpfkit.traces.all_ranks.waiting import find_stalls
from bpfkit.traces.files.sources import Sources, open_sources
from bpfkit.traces.files.step_logs import LoggedStep
from bpfkit.traces.one_rank import hotspots
from bpfkit.traces.one_rank.faults import faults_as_refusals
from bpfkit.traces.one_rank.file_summary import FileSummary, SummaryOptions
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.one_rank.timeline import StepTimeline
from bpfkit.traces.readers import READERS
from bpfkit.traces.replay.model import Model
from bpfkit.traces.spans import UNKNOWN

NO_SUMS = "sums over the recording would lack the kernels that the profiler lost"


@dataclass(frozen=True)
class TimelineRow:
    rank: int
    start_ns: int  # After the first rank began the step.
    timeline: StepTimeline


@dataclass(frozen=True)
class CriticalPath:
    step_ms: float  # Of the replay. The kinds add up to it.
    replay_error_pct: float
    ms_by_kind: dict[str, float]


@dataclass(frozen=True)
class Analysis:
    path: Path
    profiler: str | None  # The name of the reader whose files were used.
    run: Run | None
    ranks: list[RankRow]
    steps: list[StepRow]
    kernels: list[Hotspot]
    operators: list[Hotspot]
    collectives: list[CollectiveRow]
    bus_bps: float | None
    link_bps: Range | None  # What the busiest host sends to others, while it does.
    bytes_per_step: Range | None  # What that host sends in a step.
    arrivals: list[Arrivals]
    stalls: list[StallRow]
    step_logs: dict[int, list[LoggedStep]]
    curves: dict[str, list[MetricPoint]]  # The job's metrics, if the run has a course to draw.
    timeline: list[TimelineRow]
    notes: list[str]
    lacks_communication: bool  # The job had several ranks, yet its traces show nothing pass between them.
    trust: CheckResult | None  # None if there is no trace.
    doubt: str | None  # Why the traces cannot be trusted. At most a part of the breakdown is then given.
    has_sums: bool  # Totals and tables that add up over the recording would lack what the profiler lost.
    replay: Model | str  # One that matches the recording, or the reason that there is none.

    @property
    def withheld(self) -> dict[str, str]:
        """The reason for each of the run's figures that is withheld."""
        stored = self.run.withheld if self.run else {}
        others = {key: why for key, why in stored.items() if not (self.trust and key in BREAKDOWN)}
        if not (self.doubt and self.trust):
            return others
        # Even if the record's figures are all confirmed, a doubt takes those that only a report has.
        return others | dict.fromkeys(self.trust.get("withholds", ("bus_bps", "critical_path")), self.doubt)

    @property
    def model_to_predict_from(self) -> Model | str:
        """The replay, or the reason that nothing can be predicted."""
        if isinstance(self.replay, str):
            return self.replay
        return trust.doubt_of_predictions(self.replay.summaries) or self.replay

    @cached_property
    def critical_path(self) -> CriticalPath | None:
        model = self.replay
        if isinstance(model, str):
            return None
        kinds = {kind: round(ms, 3) for kind, ms in model.critical_path().items()}
        return CriticalPath(round(model.replay_ms, 3), round(model.error_pct, 2) + 0.0, kinds)  # never -0.0

    @property
    def critical_path_by_rank(self) -> dict[int, dict[str, float]]:
        return {} if isinstance(self.replay, str) else self.replay.critical_path_by_rank()

    @property
    def mean(self) -> Breakdown:
        """A step of the average rank. Ranks with a trace speak for those without."""
        return mean_of([rank for rank in self.ranks if rank.files] or self.ranks)

    @property
    def has_course(self) -> bool:
        """Whether the run had events or restarts, and steps to draw beside them."""
        result = self.run.result if self.run else None
        if not (result and result.get("origins") and self.step_logs):
            return False
        return bool(result.get("events") or result.get("restarts"))

    @property
    def stragglers(self) -> list[int]:
        return [row.rank for row in self.arrivals if row.straggler]

    @property
    def limit_bps(self) -> float | None:
        """The tightest network limit, which is the one that a ring runs at."""
        return self.run.conditions.limit_bps if self.run else None

    @property
    def conditions(self) -> list[RecordedCondition]:
        return self.run.record["conditions"] if self.run else []

    @property
    def warnings(self) -> list[str]:
        return self.run.warnings if self.run else []

    def state_of(self, check: str) -> CheckState:
        checks = self.run.checks if self.run else []
        return next((one["state"] for one in checks if one["name"] == check), "unchecked")

    @property
    def invalid_because(self) -> list[str] | None:
        """The reasons that the run's record gives, if it says that the run is not valid."""
        return self.run.result["reasons"] if self.run and self.run.valid is False else None


def mean_of(rows: Iterable[Breakdown]) -> Breakdown:
    rows = list(rows)
    known = {
        name: [v for row in rows if (v := getattr(row, name)) is not None] for name in rank_rows.PER_STEP
    }
    return Breakdown(**{name: round(statistics.fmean(values), 6) for name, values in known.items() if values})


def measure(
    path: str | os.PathLike[str] | None,
    *,
    comm: str | Iterable[str] = (),
    timeline_step: int | None = None,
    workers: int | None = None,
    afresh: bool = False,
) -> Analysis:
    """Work out every figure. Raise InputError if there is neither a trace nor a run under `path`.

    `afresh` judges the traces again, even if the run's record has judged them.
    """
    options = SummaryOptions(compile_patterns(comm), timeline_step, with_program=True)
    with open_sources(path) as sources:
        recording = read_recording(sources, options, workers)
        curves = sources.run.curves() if sources.run and sources.run.result.get("origins") else {}
    if not (recording.summaries or sources.run or any(sources.step_logs.values())):
        raise nothing_to_read(sources, recording)
    notes = _keep_one_profiler(recording)
    transfers = transfers_of(recording.matches, recording.channels, sources.run)
    checked = _trust(recording, transfers, sources, afresh=afresh or bool(options.comm))
    whole = recording.whole_steps
    doubt = trust.doubt_of(checked) or whole.doubt
    confirmed = whole.confirmed if doubt == whole.doubt else frozenset()
    withheld = dict.fromkeys(rank_rows.TOTALS, NO_SUMS) if whole.lost else {}
    if doubt:
        figures = (*rank_rows.PER_STEP, *rank_rows.TOTALS)
        withheld = {name: doubt for name in figures if name not in confirmed}
    elif whole.lost:
        notes.append(f"totals and the tables of kernels, operators and collectives are withheld: {NO_SUMS}")
    limit_bps = sources.run.conditions.limit_bps if sources.run else None
    # Nothing else is worked out from traces in doubt. The timeline only shows what they hold.
    sound = Recording([], [], [], []) if doubt else recording
    summaries, matches, channels = sound.summaries, sound.matches, sound.channels
    transfers = [] if doubt else transfers
    stalls = find_stalls(summaries, matches, channels)
    arrivals = find_stragglers(summaries, matches, channels, stalls)
    summed = [] if whole.lost else summaries
    return Analysis(
        path=sources.path,
        profiler=recording.summaries[0].reader.name if recording.summaries else None,
        run=sources.run,
        ranks=_ranks(recording.summaries, sources, withheld),
        steps=[row for summary in recording.summaries if confirmed for row in rank_rows.step_rows(summary)],
        kernels=_hotspots(summary.kernels for summary in summed),
        operators=_hotspots(summary.operators for summary in summed),
        collectives=[] if whole.lost else collective_rows(transfers, limit_bps),
        bus_bps=overall_bus_bps(transfers),
        link_bps=busiest_link_bps(transfers, limit_bps),
        bytes_per_step=_bytes_per_step(summaries, transfers),
        arrivals=arrivals,
        stalls=stall_rows(stalls, channels, {row.rank for row in arrivals if row.straggler}),
        step_logs={rank: log for rank, log in sorted(sources.step_logs.items()) if log},
        curves=curves,
        timeline=_timeline(recording.summaries, timeline_step),
        notes=[*recording.notes, *notes, *coverage_notes(recording.summaries)],
        lacks_communication=_lacks_communication(summaries),
        trust=checked,
        doubt=doubt,
        has_sums=not (doubt or whole.lost),
        replay=doubt or _faithful_replay(recording, sources),
    )


def read_model(
    path: str | os.PathLike[str] | None, *, comm: str | Iterable[str] = (), workers: int | None = None
) -> Model:
    """Read traces only to replay them. Raise NotReplayable if they are not trusted, or hold no graph."""
    options = SummaryOptions(compile_patterns(comm), with_program=True)
    with open_sources(path) as sources:
        recording = read_recording(sources, options, workers)
    if not recording.summaries:
        raise nothing_to_read(sources, recording)
    _keep_one_profiler(recording)
    transfers = transfers_of(recording.matches, recording.channels, sources.run)
    checked = _trust(recording, transfers, sources, afresh=bool(options.comm))
    if doubt := trust.doubt_of(checked) or recording.whole_steps.doubt:
        raise NotReplayable(doubt)
    if doubt := trust.doubt_of_predictions(recording.summaries):
        raise NotReplayable(doubt)
    return _model_of(recording, sources)


def _trust(
    recording: Recording, transfers: list[Transfers], sources: Sources, *, afresh: bool
) -> CheckResult | None:
    """Take the record's answer. Bare traces and older records have none, so get it from the same check."""
    if not recording.summaries:
        return None
    stored = [one for one in sources.run.checks if one["name"] == trust.NAME] if sources.run else []
    whole = recording.whole_steps
    if stored and not (afresh or whole.doubt):
        return stored[0]
    return trust.check(recording.summaries, whole, _bytes_per_step(recording.summaries, transfers), sources)


def _bytes_per_step(summaries: list[FileSummary], transfers: list[Transfers]) -> Range | None:
    if any(summary.no_comm or not summary.reader.records_compute for summary in summaries):
        return None
    steps = Counter(summary.rank for summary in summaries for _ in summary.steps)
    return bytes_per_step(transfers, max(steps.values())) if steps else None


def _model_of(recording: Recording, sources: Sources) -> Model:
    with faults_as_refusals():
        return Model(
            recording.summaries, recording.matches, recording.channels, sources.run, sources.step_logs
        )


def _faithful_replay(recording: Recording, sources: Sources) -> Model | str:
    try:
        model = _model_of(recording, sources)
        model.refuse_if_it_misses()
        with faults_as_refusals():
            model.critical_path()
    except NotReplayable as reason:
        return str(reason)
    return model


def _lacks_communication(summaries: list[FileSummary]) -> bool:
    if any(summary.communicates or summary.totals.comm or summary.no_comm for summary in summaries):
        return False
    traced = {summary.rank for summary in summaries}
    return len(traced) > 1 or any((summary.origin.world_size or 1) > 1 for summary in summaries)


def _keep_one_profiler(recording: Recording) -> list[str]:
    """Keep only the files of the profiler that says most. Return a note for each other profiler.

    Two profilers of one job record the same transfers, which must not be added up.
    """
    files = {reader.name: [one for one in recording.summaries if one.reader is reader] for reader in READERS}
    present = [profiler for profiler, found in files.items() if found]
    if not present:
        return []
    chosen, *others = present
    recording.summaries = files[chosen]
    recording.matches = [one for one in recording.matches if one.members[0].origin.format == chosen]
    recording.channels = [one for one in recording.channels if one.sender.origin.format == chosen]
    return [
        f"{files[other][0].source.name}: left out, as the {chosen} traces say more; "
        f"name the {other} files alone to report on them"
        for other in others
    ]


def _ranks(summaries: list[FileSummary], sources: Sources, withheld: dict[str, str]) -> list[RankRow]:
    run = sources.run
    measured_ms = run.step_time_by_rank_ms if run else {}
    rows = {
        rank: rank_rows.untraced_rank(rank, run.host_of(rank) if run else None, log, measured_ms.get(rank))
        for rank, log in sources.step_logs.items()
        if log
    }
    for rank, files in groupby(summaries, key=lambda summary: summary.rank):
        rows[rank] = rank_rows.traced_rank(list(files), measured_ms.get(rank), withheld)
    return [rows[rank] for rank in sorted(rows)]


def _hotspots(per_file: Iterable[hotspots.Tallies]) -> list[Hotspot]:
    tallies = hotspots.add_up(item for tallies in per_file for item in tallies.items())
    whole = sum(tally.own for tally in tallies.values()) or 1
    return [
        Hotspot(
            name=name,
            kind=kind,
            calls=tally.calls,
            total_us=tally.total / 1e3,
            self_us=tally.own / 1e3,
            mean_us=round(tally.total / tally.calls) / 1e3,
            max_us=tally.longest / 1e3,
            share_pct=round(100 * tally.own / whole, 2),
        )
        for (kind, name), tally in sorted(tallies.items(), key=lambda item: -item[1].own)
    ]


def _timeline(summaries: list[FileSummary], wanted: int | None) -> list[TimelineRow]:
    """Put one step of every rank on the common clock: `wanted`, or else the one that most files drew."""
    timelines = [(summary, summary.timeline) for summary in summaries if summary.timeline]
    numbers = Counter(timeline.step.number for _, timeline in timelines)
    if wanted is not None and wanted not in numbers:
        raise no_such_steps([wanted], summaries)
    if not numbers:
        return []
    number = numbers.most_common(1)[0][0] if wanted is None else wanted
    chosen: dict[int, tuple[int, StepTimeline]] = {}
    for summary, timeline in timelines:
        if timeline.step.number == number:
            chosen.setdefault(summary.rank, (timeline.step.start - summary.clock_offset, timeline))
    first = min(start for start, _ in chosen.values())
    return [TimelineRow(rank, start - first, timeline) for rank, (start, timeline) in chosen.items()]


def no_such_steps(wanted: Iterable[int], summaries: list[FileSummary]) -> InputError:
    recorded = {number for summary in summaries for number in summary.census.number.tolist()} - {UNKNOWN}
    found = f"have steps {min(recorded)} to {max(recorded)}" if recorded else "mark no steps"
    return InputError(f"there is no step {min(wanted)}: the traces {found}")
