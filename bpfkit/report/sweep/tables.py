"""A sweep's tables and its verdict as text, for the terminal and the page alike."""

from typing import Any

from bpfkit.common.format import MISSING, counted, format_milliseconds, format_number, format_rate, printable
from bpfkit.config.axes import Point
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Estimate, Repeats, Results
from bpfkit.ui.table import Table, cell, figure_columns

MOST_NOTES = 20
_MEANS = {
    "clock_mhz": "clock (MHz)",
    "compute_ms": "compute (ms)",
    "exposed_comm_ms": "exposed comm (ms)",
    "energy_j": "energy (J)",
}


def point_records(results: Results) -> list[dict[str, Any]]:
    """List the means of each point. A key that ends in `_ci` is half of the 95% confidence interval."""
    records = []
    for repeats in results.points:
        record: dict[str, Any] = {**repeats.point, "runs": len(repeats.rows), "valid_runs": _valid(repeats)}
        for column in ("step_ms", "mean_step_ms", "samples_per_s"):
            record[column], record[f"{column}_ci"] = repeats.estimate(column) or (None, None)
        efficiency = results.efficiency(repeats)
        record["scaling_efficiency"] = efficiency.mean if efficiency else None
        records.append(record)
    return records


def points(results: Results) -> Table:
    def mean(repeats: Repeats, column: str) -> float | None:
        found = repeats.estimate(column)
        return found.mean if found else None

    rows = [
        [
            *_labels(repeats.point),
            _with_margin(repeats.estimate(results.step_column)),
            _with_margin(repeats.estimate("samples_per_s")),
            f"{scaled.mean:.0%}" if (scaled := results.efficiency(repeats)) else MISSING,
            cell(mean(repeats, "measured_bps"), format_rate),
            *(cell(mean(repeats, column)) for column in _MEANS),
            f"{_valid(repeats)} of {len(repeats.rows)}",
        ]
        for repeats in results.points
    ]
    header = ["step (ms)", "samples/s", "scaling", "peak traffic", *_MEANS.values(), "valid"]
    has_margins = any(len(repeats.values("step_ms")) > 1 for repeats in results.points)
    footnotes = ["Means over the valid repeats, \u00b1 their 95% confidence interval."] if has_margins else []
    if not results.counts_samples and any(map(results.efficiency, results.points)):
        footnotes.append("Scaling takes each rank to train on a batch of its own, of one size throughout.")
    columns = figure_columns(*_headings(results), *header)
    return Table(f"Sweep {results.journal.folder.name}", columns, rows, footnotes, keys=len(results.axes))


def runs(results: Results) -> Table:
    figures = (results.step_column, "step_ms_p10", "step_ms_p90", "samples_per_s")
    rows = [
        [
            *_labels(repeats.point),
            str(row["repeat"]),
            *(cell(row[column]) for column in figures),
            cell(row["measured_bps"], format_rate),
            cell(row["duration_s"]),
            "yes" if row["valid"] else "NO",
            row["run"] or MISSING,
        ]
        for repeats in results.points
        for row in repeats.rows
    ]
    header = ["repeat", "step (ms)", "10th percentile", "90th", "samples/s", "peak traffic", "took (s)"]
    return Table("Every run", figure_columns(*_headings(results), *header, "valid", "run"), rows)


def verdict(results: Results) -> list[str]:
    timed = [(found.mean, r.point) for r in results.points if (found := r.estimate(results.step_column))]
    valid = sum(map(_valid, results.points))
    count = f"{valid} of {counted(len(results.rows), 'run')} {'is' if valid == 1 else 'are'} valid."
    if len(results.rows) == 1:
        count = "The one run is valid." if valid else "The one run is not valid."
    if not timed:
        why = "The job must step a torch optimizer or use bpfkit.steps(), for more steps than the warm-up."
        return [f"No valid run measured a step time. {why if valid else ''}".strip(), count]

    def step(ms: float, point: Point) -> str:
        varied = {axis: point[axis] for axis in results.varied}
        return format_milliseconds(ms) + (f" at {printable(grid.describe(varied))}" if varied else "")

    fastest = min(timed, key=lambda pair: pair[0])
    slowest = max(timed, key=lambda pair: pair[0])
    if len(timed) == 1:
        return [f"A step takes {step(*fastest)}.", count]
    ratio = slowest[0] / fastest[0]
    return [f"A step takes from {step(*fastest)} to {step(*slowest)}, {ratio:.2f} times as long.", count]


def notes(results: Results, most: int | None = MOST_NOTES) -> list[str]:
    """Say why each run that does not count was invalid or failed, and what the others' figures lack."""
    lines = [
        f"{grid.describe(repeats.point)}, repeat {row['repeat']}, "
        f"{'is invalid' if row['state'] == 'finished' else 'failed'}: {row['reason']}"
        for repeats in results.points
        for row in repeats.rows
        if not row["valid"]
    ]
    lines += [
        f"{grid.describe(repeats.point)}, repeat {row['repeat']}, has a warning: {row['warnings']}"
        for repeats in results.points
        for row in repeats.rows
        if row["valid"] and row["warnings"]
    ]
    withheld = dict.fromkeys(run.result.get("samples_withheld") for run in results.runs if run.step_ms)
    lines += [f"samples a second are withheld: {why}" for why in withheld if why]
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more, in results.csv"]
    return lines


def _valid(repeats: Repeats) -> int:
    return sum(row["valid"] for row in repeats.rows)


def _headings(results: Results) -> list[str]:
    return [printable(grid.title(axis)) for axis in results.axes]


def _labels(point: Point) -> list[str]:
    return [grid.amount(axis, value) for axis, value in point.items()]


def _with_margin(found: Estimate | None) -> str:
    if found is None:
        return MISSING
    mean = format_number(found.mean)
    if found.margin is None:
        return mean
    decimals = len(mean.partition(".")[2])
    return f"{mean} \u00b1 {found.margin:,.{decimals}f}"
