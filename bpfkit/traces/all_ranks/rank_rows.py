"""The breakdown of each rank and each step, with the reason for every figure that cannot be had."""

from collections.abc import Sequence
from typing import Any, Literal

from bpfkit.traces.all_ranks.rows import Breakdown, RankRow, StepRow
from bpfkit.traces.files.step_logs import LoggedStep
from bpfkit.traces.one_rank.breakdown import StepTimes, Totals
from bpfkit.traces.one_rank.file_summary import FileSummary

NO_STEPS = (
    "no steps are marked; loop over bpfkit.steps(), or give the profiler a schedule and call its step()"
)
NO_TRACE = "no trace was recorded; run with --profile torch"
NO_COMM = "the recorded steps show no communication"
NO_GPU = "no GPU events were recorded"
NO_WORK = "no kernel, operator or transfer was recorded"

PER_STEP = Breakdown.__struct_fields__
TOTALS = ("kernel_us", "idle_us", "compute_us", "non_compute_us", "exposed_comm_us", "overlap_pct")
NEED_COMPUTE = ("compute_ms", "exposed_comm_ms", "memory_ms", "idle_ms", "overlap_pct")
NEED_COMM = ("exposed_comm_ms", "idle_ms", "comm_ms", "exposed_comm_us", "overlap_pct")


def step_rows(summary: FileSummary) -> list[StepRow]:
    unavailable = _unavailable([summary])
    rows = []
    for step in summary.step_times:
        overlap = _percent(step.hidden_comm, step.comm) if summary.no_compute is None else None
        figures = _known(_per_step([step]), unavailable)
        rows.append(StepRow(rank=summary.rank, step=step.number, overlap_pct=overlap, **figures))
    return rows


def traced_rank(
    summaries: Sequence[FileSummary], measured_ms: float | None, withheld: dict[str, str]
) -> RankRow:
    """Build a rank's row from the summaries of all its files. `withheld` has the reason for each figure."""
    first = summaries[0]
    unavailable = _unavailable(summaries) | withheld
    steps = [step for summary in summaries for step in summary.step_times]
    totals = Totals(*map(sum, zip(*(summary.totals for summary in summaries), strict=True)))
    figures = {
        "kernel_us": totals.extent / 1e3,
        "idle_us": (totals.extent - totals.busy) / 1e3,
        "compute_us": totals.compute / 1e3,
        "non_compute_us": (totals.busy - totals.compute) / 1e3,
        "exposed_comm_us": (totals.compute_or_comm - totals.compute) / 1e3,
        "overlap_pct": _percent(totals.hidden_comm, totals.comm),
    }
    if steps:
        figures |= _per_step(steps)
    return RankRow(
        rank=first.rank,
        host=first.host,
        device=_device(summaries),
        steps=len(steps),
        measured_step_ms=measured_ms,
        clock_offset_us=first.clock_offset / 1e3 if first.has_wall_clock else None,
        files=tuple(str(summary.source.name) for summary in summaries),
        unavailable=unavailable,
        **_known(figures, unavailable),
    )


def _device(summaries: Sequence[FileSummary]) -> Literal["gpu", "cpu"] | None:
    if not summaries[0].reader.records_compute:
        return None
    return "gpu" if any(summary.on_gpu for summary in summaries) else "cpu"


def untraced_rank(
    rank: int, host: str | None, log: Sequence[LoggedStep], measured_ms: float | None
) -> RankRow:
    """Build the row of a rank that has only the step times that it logged."""
    timed = [step for step in log if step.phase == "measured"] or log
    return RankRow(
        rank=rank,
        host=host,
        steps=len(timed),
        step_ms=measured_ms,
        measured_step_ms=measured_ms,
        unavailable={name: NO_TRACE for name in (*PER_STEP, *TOTALS) if name != "step_ms"},
    )


def _per_step(steps: Sequence[StepTimes]) -> dict[str, float | None]:
    whole = StepTimes(*map(sum, zip(*steps, strict=True)))
    return {name: round(total / len(steps)) / 1e6 for name, total in whole.breakdown.items()}


def _unavailable(summaries: Sequence[FileSummary]) -> dict[str, str]:
    """Give the reason for each figure that cannot be had. Later, deeper causes replace the earlier."""
    first = summaries[0]
    reasons = {}
    if not any(summary.totals.comm for summary in summaries):
        reasons["overlap_pct"] = NO_COMM
    if not any(summary.on_gpu for summary in summaries):
        reasons["gpu_active_ms"] = NO_GPU
    if first.no_comm and all(summary.no_comm for summary in summaries):
        reasons |= dict.fromkeys(NEED_COMM, first.no_comm)
    if first.no_compute and all(summary.no_compute for summary in summaries):
        reasons |= dict.fromkeys(NEED_COMPUTE, first.no_compute)
    if not any(summary.totals.extent for summary in summaries):
        reasons |= dict.fromkeys(TOTALS, NO_WORK)
    if first.no_compute and not first.reader.records_compute:
        reasons |= dict.fromkeys([*TOTALS, "gpu_active_ms"], first.no_compute)
    if not any(summary.steps for summary in summaries):
        reasons |= dict.fromkeys(PER_STEP, NO_STEPS)
    return reasons


def _known(figures: dict[str, float | None], unavailable: dict[str, str]) -> dict[str, Any]:
    return {name: value for name, value in figures.items() if name not in unavailable}


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 2) if whole else None
