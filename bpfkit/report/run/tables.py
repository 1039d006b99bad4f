"""A report's tables as text, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterable

from bpfkit.traces.analysis import Analysis, mean_of
from bpfkit.traces.rows import Breakdown, Hotspot
from bpfkit.traces.run_facts import NETWORK_LIMITS, Condition
from bpfkit.ui import wording
from bpfkit.ui.table import Table
from bpfkit.ui.wording import MISSING, counted, duration, number, percent, rate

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
)


def title(analysis: Analysis) -> str:
    name = f"Run {analysis.run.run}" if analysis.run else analysis.path.resolve().name
    facts = [counted(len(analysis.ranks), "rank")]
    if analysis.profiler:
        steps = max(rank.steps for rank in analysis.ranks if rank.files)
        facts += [f"{analysis.profiler} traces" + (f" of {counted(steps, 'step')}" if steps else "")]
    return wording.printable(f"{name}: {', '.join(facts)}")


def _why_missing(reasons: Iterable[dict[str, str]], shown: Iterable[str]) -> list[str]:
    figures: dict[str, dict[str, None]] = defaultdict(dict)
    rows = list(reasons)
    for name in shown:
        for reason in (row[name] for row in rows if name in row):
            figures[reason][LABELS[name]] = None
    return [f"Not shown ({', '.join(labels)}): {reason}." for reason, labels in figures.items()]


def _figures(row: Breakdown) -> list[str]:
    return [number(getattr(row, name)) for name in BREAKDOWN]


def ranks(analysis: Analysis) -> Table:
    if analysis.profiler and not analysis.steps:
        return totals(analysis)
    rows = [
        [str(rank.rank), rank.host or MISSING, *_figures(rank), percent(rank.overlap_pct)]
        for rank in analysis.ranks
    ]
    reasons = [rank.unavailable for rank in analysis.ranks if analysis.profiler]
    footnotes = _why_missing(reasons, [*BREAKDOWN, "overlap_pct"])
    return Table(
        "Mean step of each rank (ms)", ["rank", "host", *BREAKDOWN.values(), "overlap"], rows, footnotes
    )


def totals(analysis: Analysis) -> Table:
    rows = [
        [
            str(rank.rank),
            *(MISSING if (us := getattr(rank, name)) is None else number(us / 1e3) for name in TOTALS),
            percent(rank.overlap_pct),
        ]
        for rank in analysis.ranks
        if rank.kernel_us is not None
    ]
    footnotes = _why_missing(
        (rank.unavailable for rank in analysis.ranks if rank.files), ["step_ms", "overlap_pct"]
    )
    return Table("Whole recording of each rank (ms)", ["rank", *TOTALS.values(), "overlap"], rows, footnotes)


def steps(analysis: Analysis, top: int) -> Table:
    """The mean over the ranks. Of many steps, the slowest."""
    by_step = defaultdict(list)
    for row in analysis.steps:
        by_step[row.step].append(row)
    means = {step: mean_of(rows) for step, rows in by_step.items()} if len(by_step) > 1 else {}
    slowest = sorted(means, key=lambda step: -(means[step].step_ms or 0))[:top]
    name = "Each step" if len(means) <= top else f"The slowest {top} of {len(means):,} steps"
    rows = [[str(step), *_figures(means[step])] for step in sorted(slowest)]
    return Table(f"{name}, mean of the ranks (ms)", ["number", *BREAKDOWN.values()], rows)


def steps_of_each_rank(analysis: Analysis) -> Table:
    rows = [
        [str(row.step), str(row.rank), *_figures(row), percent(row.overlap_pct)]
        for row in sorted(analysis.steps, key=lambda row: (row.step, row.rank))
    ]
    return Table("Each step of each rank (ms)", ["number", "rank", *BREAKDOWN.values(), "overlap"], rows)


def logged_steps(analysis: Analysis) -> Table:
    rows = []
    for rank, log in analysis.step_logs.items():
        if times := sorted(step.ms for step in log if step.phase == "measured"):
            middle = (times[len(times) // 2] + times[(len(times) - 1) // 2]) / 2
            figures = (times[0], middle, times[len(times) * 9 // 10], times[-1])
            rows.append([str(rank), str(len(times)), *map(number, figures)])
    return Table(
        "Measured steps (ms)", ["rank", "steps", "fastest", "median", "90th percentile", "slowest"], rows
    )


def arrivals(analysis: Analysis) -> Table:
    rows = [
        [
            str(row.rank),
            f"{row.times_last:,} of {row.collectives:,}",
            wording.duration_ms(row.delay_ms),
            percent(row.delay_pct),
            "straggler" if row.straggler else "",
        ]
        for row in analysis.arrivals
    ]
    return Table("Who arrives last", ["rank", "last at", "delay per step", "of the step", ""], rows)


def collectives(analysis: Analysis, top: int) -> Table:
    shown = analysis.collectives[:top]
    rows = [
        [
            row.op,
            wording.size(row.size_bytes),
            str(row.group_size or MISSING),
            f"{row.calls:,g}",
            *map(duration, (row.total_us, row.transfer_us, row.wait_us)),
            rate(row.bus_bps),
            percent(row.limit_pct),
        ]
        for row in shown
    ]
    footnotes = _why_missing((row.unavailable for row in shown), ["size_bytes", "wait_us", "bus_bps"])
    if (analysis.bus_bps or 0) > 1.1 * max((row.bus_bps or 0 for row in analysis.collectives), default=0):
        footnotes.append(
            f"Some run at once and share the link. Together they move at {rate(analysis.bus_bps)}."
        )
    header = ["operation", "size", "ranks", "calls", "total", "transfer", "waiting", "bus bandwidth"]
    return Table(
        _top_title("Collectives, per rank", top, len(analysis.collectives)),
        [*header, f"of {rate(analysis.limit_bps)}"],
        rows,
        footnotes,
    )


def hotspots(name: str, found: list[Hotspot], top: int) -> Table:
    rows = [
        [
            percent(row.share_pct),
            duration(row.self_us),
            f"{row.calls:,}",
            duration(row.self_us / row.calls),
            row.name,
        ]
        for row in found[:top]
    ]
    return Table(_top_title(name, top, len(found)), ["share", "time", "calls", "per call", "name"], rows)


def _top_title(name: str, top: int, total: int) -> str:
    return name if total <= top else f"{name} (top {top} of {total:,})"


def setting(condition: Condition, value: float | None) -> str:
    if value is None or condition.kind in NETWORK_LIMITS:
        return rate(value)
    return f"{value:g} {'W' if condition.kind == 'gpu_power' else 'MHz'}"


def conditions(analysis: Analysis) -> Table:
    rows = [
        [
            one.kind,
            one.host or MISSING,
            setting(one, one.asked),
            setting(one, one.measured) if one.measured else "not measured",
        ]
        for one in (analysis.run.conditions if analysis.run else ())
    ]
    footnotes = (
        ["A network's measured rate is the job's own traffic, pauses included."] if analysis.limit_bps else []
    )
    return Table("Conditions", ["condition", "host", "asked", "measured"], rows, footnotes)


def details(analysis: Analysis, top: int) -> list[Table]:
    """What follows the breakdown, on the terminal and on the page."""
    return [
        logged_steps(analysis),
        conditions(analysis),
        arrivals(analysis),
        collectives(analysis, top),
        hotspots("Kernels, all ranks", analysis.kernels, top),
        hotspots("Operators by their own time, all ranks", analysis.operators, top),
    ]
