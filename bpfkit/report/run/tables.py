"""A report's tables as text, for the terminal and the page alike."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from bpfkit.common.format import (
    MISSING,
    counted,
    format_microseconds,
    format_milliseconds,
    format_number,
    format_percent,
    format_rate,
    format_size,
    listed,
    printable,
)
from bpfkit.common.stats import percentile
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.report.run.verdict import format_range
from bpfkit.traces.all_ranks.rows import Breakdown, Hotspot
from bpfkit.traces.analysis import Analysis, mean_of
from bpfkit.ui.table import Column, Table, cell, figure_columns, text_columns

BREAKDOWN = {
    "step_ms": "step",
    "compute_ms": "compute",
    "exposed_comm_ms": "exposed comm",
    "memory_ms": "memory",
    "idle_ms": "idle",
    "comm_ms": "all comm",
}
TOTALS = {
    "kernel_us": "kernel time",
    "compute_us": "compute",
    "non_compute_us": "non-compute",
    "idle_us": "idle",
}
LABELS = (
    BREAKDOWN
    | TOTALS
    | {"overlap_pct": "overlap", "size_bytes": "size", "bus_bps": "bus bandwidth", "wait_us": "waiting"}
    | {"limit_pct": "share of the limit"}
)
NAME_COLUMN = Column("name", is_text=True, may_be_cut=True)


def title(analysis: Analysis) -> str:
    name = f"Run {analysis.run.id}" if analysis.run else analysis.path.resolve().name
    facts = [counted(len(analysis.ranks), "rank")]
    if emulated := analysis.run and analysis.run.emulated:
        facts[0] += " on emulated hosts" + (f", sharing {listed(emulated.shared)}" if emulated.shared else "")
    if analysis.profiler:
        steps = max(rank.steps for rank in analysis.ranks if rank.files)
        traces = f"{analysis.profiler} traces"
        facts.append(f"{traces} of {counted(steps, 'step')}" if steps else traces)
    return printable(f"{name}: {', '.join(facts)}")


def name_cell(name: str) -> str:
    """Drop the return type from a kernel's name: it is always `void`, and takes room."""
    return name.removeprefix("void ")


def _why_missing(reasons: Iterable[dict[str, str]], shown: Iterable[str]) -> list[str]:
    """Word a footnote for each reason that one of the `shown` figures is missing from some row."""
    figures: dict[str, dict[str, None]] = defaultdict(dict)
    rows = list(reasons)
    for name in shown:
        for reason in (row[name] for row in rows if name in row):
            figures[reason][LABELS[name]] = None
    return [f"Not shown ({', '.join(labels)}): {reason}." for reason, labels in figures.items()]


def _figures(row: Breakdown) -> list[str]:
    return [cell(getattr(row, name)) for name in BREAKDOWN]


def ranks(analysis: Analysis) -> Table:
    if analysis.profiler and not analysis.steps:
        return totals(analysis)
    rows = [
        [str(rank.rank), rank.host or MISSING, *_figures(rank), cell(rank.overlap_pct, format_percent)]
        for rank in analysis.ranks
    ]
    # The verdict has the reason for a doubt.
    reasons = [rank.unavailable for rank in analysis.ranks if analysis.profiler and not analysis.doubt]
    footnotes = _why_missing(reasons, [*BREAKDOWN, "overlap_pct"])
    columns = [Column("rank"), Column("host", is_text=True), *figure_columns(*BREAKDOWN.values(), "overlap")]
    return Table("Mean step of each rank (ms)", columns, rows, footnotes)


def totals(analysis: Analysis) -> Table:
    rows = [
        [
            str(rank.rank),
            *(cell(getattr(rank, name), _in_milliseconds) for name in TOTALS),
            cell(rank.overlap_pct, format_percent),
        ]
        for rank in analysis.ranks
        if rank.kernel_us is not None
    ]
    footnotes = _why_missing(
        (rank.unavailable for rank in analysis.ranks if rank.files), ["step_ms", "overlap_pct"]
    )
    return Table(
        "Whole recording of each rank (ms)",
        figure_columns("rank", *TOTALS.values(), "overlap"),
        rows,
        footnotes,
    )


def _in_milliseconds(us: float) -> str:
    return format_number(us / 1e3)


def steps(analysis: Analysis, top: int) -> Table:
    """Show each step as the mean over the ranks. Of many steps, only the slowest are shown."""
    by_step = defaultdict(list)
    for row in analysis.steps:
        by_step[row.step].append(row)
    means = {step: mean_of(rows) for step, rows in by_step.items()} if len(by_step) > 1 else {}
    slowest = sorted(means, key=lambda step: -(means[step].step_ms or 0))[:top]
    name = "Each step" if len(means) <= top else f"The slowest {top} of {len(means):,} steps"
    rows = [[str(step), *_figures(means[step])] for step in sorted(slowest)]
    return Table(f"{name}, mean of the ranks (ms)", figure_columns("number", *BREAKDOWN.values()), rows)


def steps_of_each_rank(analysis: Analysis) -> Table:
    rows = [
        [str(row.step), str(row.rank), *_figures(row), cell(row.overlap_pct, format_percent)]
        for row in sorted(analysis.steps, key=lambda row: (row.step, row.rank))
    ]
    return Table(
        "Each step of each rank (ms)",
        figure_columns("number", "rank", *BREAKDOWN.values(), "overlap"),
        rows,
        keys=2,
    )


def logged_steps(analysis: Analysis) -> Table:
    """Show the spread of the steps that the job timed itself, with the definitions that run.json uses."""
    rows = []
    for rank, log in analysis.step_logs.items():
        times = [step.ms for step in log if step.phase == "measured"]
        if times and "step_ms" not in analysis.withheld:
            figures = (min(times), statistics.median(times), percentile(times, 90), max(times))
            rows.append([str(rank), str(len(times)), *map(format_number, figures)])
    columns = figure_columns("rank", "steps", "fastest", "median", "90th percentile", "slowest")
    return Table("Measured steps (ms)", columns, rows)


def arrivals(analysis: Analysis) -> Table:
    rows = [
        [
            str(row.rank),
            f"{row.times_last:,} of {row.collectives:,}" if row.collectives else MISSING,
            cell(row.delay_ms, format_milliseconds),
            cell(row.delay_pct, format_percent),
            "straggler" if row.straggler else "",
        ]
        for row in analysis.arrivals
    ]
    columns = figure_columns("rank", "last at", "delay per step", "of the step") + text_columns("")
    return Table("Who keeps the others waiting", columns, rows)


def stalls(analysis: Analysis) -> Table:
    rows = [
        [
            str(row.rank),
            cell(row.stage, str),
            *map(format_number, (row.own_ms, row.network_ms, row.waiting_ms)),
            format_percent(row.waiting_pct),
            "slow" if row.slow else "",
        ]
        for row in analysis.stalls
    ]
    columns = figure_columns("rank", "stage", "own work", "network", "waiting for others", "of the whole")
    whole = "a step" if analysis.steps else "the recording"
    return Table(f"What each rank waits for in {whole} (ms)", columns + text_columns(""), rows)


def collectives(analysis: Analysis, top: int) -> Table:
    shown = analysis.collectives[:top]
    rows = [
        [
            row.op,
            cell(row.size_bytes, format_size),
            str(row.group_size or MISSING),
            f"{row.calls:,g}",
            format_microseconds(row.total_us),
            format_microseconds(row.transfer_us),
            cell(row.wait_us, format_microseconds),
            cell(row.bus_bps, format_rate),
            format_range(row.limit_pct_range, format_percent) if row.limit_pct_range else MISSING,
        ]
        for row in shown
    ]
    footnotes = _why_missing(
        (row.unavailable for row in shown), ["size_bytes", "wait_us", "bus_bps", "limit_pct"]
    )
    fastest = max((row.bus_bps or 0 for row in analysis.collectives), default=0)
    if analysis.bus_bps and analysis.bus_bps > 1.1 * fastest:
        footnotes.append(
            f"Some run at once and share the link. Together they move at {format_rate(analysis.bus_bps)}."
        )
    columns = text_columns("operation")
    columns += figure_columns("size", "ranks", "calls", "total", "transfer", "waiting", "bus bandwidth")
    columns += figure_columns(f"of {cell(analysis.limit_bps, format_rate)}")
    return Table(
        _top_title("Collectives, per rank", top, len(analysis.collectives)), columns, rows, footnotes
    )


def hotspots(name: str, found: list[Hotspot], top: int) -> Table:
    rows = [
        [
            cell(row.share_pct, format_percent),
            format_microseconds(row.self_us),
            f"{row.calls:,}",
            format_microseconds(row.self_us / row.calls),
            name_cell(row.name),
        ]
        for row in found[:top]
    ]
    columns = [*figure_columns("share", "time", "calls", "per call"), NAME_COLUMN]
    return Table(_top_title(name, top, len(found)), columns, rows)


def _top_title(name: str, top: int, total: int) -> str:
    return name if total <= top else f"{name} (top {top} of {total:,})"


def conditions(analysis: Analysis) -> Table:
    rows = []
    for one in analysis.conditions:
        amount = kind_named(one["kind"]).unit.format
        measured = amount(one["measured"]) if one["measured"] else "not measured"
        rows.append([one["kind"], one["host"], amount(one["asked"]), measured])
    footnotes = []
    if analysis.limit_bps:
        footnotes.append("A network's measured rate is the job's own traffic, pauses included.")
    columns = text_columns("condition", "host") + figure_columns("asked", "measured")
    return Table("Conditions", columns, rows, footnotes)


def details(analysis: Analysis, top: int) -> list[Table]:
    """List the tables that follow the breakdown, on the terminal and on the page."""
    return [
        logged_steps(analysis),
        conditions(analysis),
        stalls(analysis),
        arrivals(analysis),
        collectives(analysis, top),
        hotspots("Kernels, all ranks", analysis.kernels, top),
        hotspots("Operators by their own time, all ranks", analysis.operators, top),
    ]
