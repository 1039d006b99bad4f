"""A sweep's tables, for the terminal, the page and a notebook alike."""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from bpfkit.common.format import MISSING, counted, format_number, format_rate, format_size, listed, shortened
from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.records.run import Row
from bpfkit.report.sweep import agreement, goodput, measures, predicted_text, significance, targets
from bpfkit.report.sweep.measures import Measure
from bpfkit.report.sweep.races import Race, Standing, races
from bpfkit.report.sweep.study import OVER_SOCKETS, Study
from bpfkit.sweeps.estimates import Estimate
from bpfkit.sweeps.results import LOST_COLUMNS, Repeats
from bpfkit.ui.table import Table, cell, figure_columns, text_columns

MOST_METRICS = 4
_MEANS = {"clock_mhz": "clock (MHz)", "compute_ms": "compute (ms)", "exposed_comm_ms": "exposed comm (ms)"}
_LEADS = {
    Standing.CLEAR: "clear",
    Standing.SINGLE_RUNS: "single runs, so the noise is unknown",
    Standing.WITHIN_NOISE: "within the noise of {rivals}; {settled}",
    Standing.UNDECIDED: "undecided: {rivals} might be sooner",
    Standing.NONE_REACHED: "none reached it in every repeat",
}

Cells = tuple[str, Callable[[Repeats], str]]  # a column's heading, and how to word a point in it


def summary(study: Study) -> list[Table]:
    """Give the tables that every form of the report shows. Some may have no rows."""
    return [
        points(study),
        lost_time(study),
        agreement.table(study),
        ratios(study),
        first_to_target(study),
        predicted_text.table(study),
    ]


def points(study: Study) -> Table:
    def mean(column: str, spell: Callable[[float], str], repeats: Repeats) -> str:
        found = repeats.estimate(column)
        return spell(found.mean) if found else _why_none(repeats, column)

    def with_margin(column: str, repeats: Repeats) -> str:
        found = repeats.estimate(column)
        if not found:
            return _why_none(repeats, column)
        if repeats.withholds(column):
            return f"{_with_margin(found)} in {counted(len(repeats.values(column)), 'run')}"
        return _with_margin(found)

    def to_target(measure: Measure, column: str, repeats: Repeats) -> str:
        is_measured = study.targets and (column == targets.TIME or any(row[column] for row in study.rows))
        return _reading(measure, repeats) if is_measured else MISSING

    def scaling(repeats: Repeats) -> str:
        found = measures.scaling_efficiency(study).read(repeats).estimate
        return f"{found.mean:.0%}" if found else MISSING

    cells: list[Cells] = [
        ("to target (s)", partial(to_target, measures.time_to_target(study), targets.TIME)),
        *_recovery(study),
        *((f"last {shortened(name, 24)}", partial(_last_value, name)) for name in _telling_metrics(study)),
        ("step (ms)", partial(with_margin, study.step_column)),
        ("samples/s", partial(with_margin, "samples_per_s")),
        ("tokens/s", partial(with_margin, "tokens_per_s")),
        ("scaling", scaling),
        ("sent/step", partial(mean, "sent_bytes_per_step", format_size)),
        ("J/step", partial(with_margin, "energy_j_per_step")),
        ("J to target", partial(to_target, measures.energy_to_target(study), "energy_j_to_target")),
        *((heading, partial(mean, column, format_number)) for column, heading in _MEANS.items()),
    ]
    if not all(row["valid"] for row in study.rows):
        cells.append(("valid", lambda of: f"{sum(row['valid'] for row in of.rows)} of {len(of.rows)}"))
    title = f"Sweeps {listed(study.sweeps)}" if study.is_combined else f"Sweep {study.name}"
    title += f" ({study.fixed})" if study.fixed else ""
    return _of_points(study, title, cells, study.points, list(_footnotes(study)))


def _recovery(study: Study) -> list[Cells]:
    def share(repeats: Repeats) -> str:
        reading = measures.GOODPUT.read(repeats)
        if not reading.estimate:
            return str(reading.misses) or _why_none(repeats, "goodput")
        mean, low, high = reading.estimate
        return f"{mean:.1%}" + ("" if low is None or high is None else f" ({100 * low:.0f}\u2013{high:.0%})")

    def restarts(repeats: Repeats) -> str:
        counts = [row["restarts"] for row in repeats.rows if row.get("restarts") is not None]
        return f"{statistics.fmean(counts):.1f}" if counts else MISSING

    cells: list[Cells] = [("goodput", share)] if measures.has_goodput(study) else []
    return [*cells, ("restarts", restarts)] if any(row.get("restarts") for row in study.rows) else cells


def lost_time(study: Study) -> Table:
    def share(part: str, repeats: Repeats) -> str:
        shares = goodput.lost_shares(repeats)
        return f"{shares[part]:.1%}" if shares else MISSING

    cells: list[Cells] = [(part, partial(share, part)) for part in LOST_COLUMNS]
    shown = [repeats for repeats in study.points if goodput.lost_shares(repeats)]
    return _of_points(study, "Lost time, as a share of the run", cells, shown, [])


def ratios(study: Study) -> Table:
    def ratio(measure: Measure, repeats: Repeats) -> str:
        own, baseline = measure.read(repeats), study.baseline_of(repeats)
        if own.estimate and baseline and (misses := measure.read(baseline).misses):
            return "baseline withheld" if misses.withheld else "baseline missed"
        found = significance.against_baseline(study, measure).read(repeats)
        return str(found.misses) if found.misses else _with_interval(found.estimate, _ratio_text)

    cells: list[Cells] = [(one.name.replace("_", " "), partial(ratio, one)) for one in _ratios_shown(study)]
    others = [repeats for repeats in study.points if study.baseline_of(repeats) is not repeats]
    test = significance.name_of_test(study)
    footnotes = (
        [f"An interval without 1 is a clear difference, by {test} with Holm's correction."] if test else []
    )
    title = f"Relative to {study.describe(study.baseline)}"
    return _of_points(study, title, cells, others if study.baseline else [], footnotes)


def first_to_target(study: Study) -> Table:
    method = study.method_axis or ""
    axes = [axis for axis in study.varied if axis != method]

    def row(race: Race) -> list[str]:
        rivals = listed(study.phrase(method, rival) for rival in race.rivals)
        return [
            *(study.amount(axis, race.setting[axis]) for axis in axes),
            study.phrase(method, race.leader) if race.time else "none",
            _with_margin(race.time),
            _LEADS[race.standing].format(
                rivals=rivals, settled=significance.what_settles(race.repeats_to_settle)
            ),
        ]

    columns = figure_columns(*map(study.title, axes), "fastest", "time (s)") + text_columns("its lead")
    held = races(study)
    # The verdict and the points say it all where one method is clearly first everywhere.
    is_told = all(race.standing is Standing.CLEAR and race.leader == held[0].leader for race in held)
    return Table(
        f"First to {study.target}", columns, [] if is_told else list(map(row, held)), keys=len(axes) or 1
    )


def runs(study: Study) -> Table:
    def last(row: Row, metric: str) -> str:
        value = row.get(COLUMN_PREFIX + metric)
        return MISSING if value is None else targets.format_metric(float(value))

    figures = (study.step_column, "step_ms_p10", "step_ms_p90", "samples_per_s")
    rows = [
        [
            *_labels(study, repeats),
            str(row["repeat"]),
            cell(row[targets.TIME])
            if targets.outcome_of(row) == targets.REACHED
            else targets.outcome_of(row) or MISSING,
            cell(row.get("goodput"), "{:.1%}".format),
            cell(row.get("restarts"), str),
            *(last(row, metric) for metric in _metrics(study)),
            *(cell(row[column]) for column in figures),
            cell(row["measured_bps"], format_rate),
            cell(row["duration_s"]),
            "yes" if row["valid"] else targets.GIVEN_UP if row.get("given_up") else "NO",
            row["run"] or MISSING,
        ]
        for repeats in study.points
        for row in repeats.rows
    ]
    header = [
        "repeat",
        "to target (s)",
        "goodput",
        "restarts",
        *(f"last {metric}" for metric in _metrics(study)),
    ]
    header += ["step (ms)", "10th percentile", "90th", "samples/s", "peak traffic", "took (s)"]
    return Table(
        "Every run", figure_columns(*map(study.title, _key_axes(study)), *header, "valid", "run"), rows
    )


def remarks_on_the_setup(study: Study) -> list[str]:
    remark = (
        f"{OVER_SOCKETS} marks runs with no limit that were kept to TCP sockets, as the limited ones are."
    )
    return list(filter(None, [remark if study.forced_sockets else None, study.emulation]))


def _footnotes(study: Study) -> Iterator[str]:
    if any(len(repeats.values("step_ms")) > 1 for repeats in study.points):
        over = "seeds" if all(row["seed"] for row in study.rows) else "repeats"
        yield f"Means over the valid {over}, with their 95% confidence interval."
    if any(row.get("restarts") for row in study.rows):
        yield "Step times and throughput count only the steps that were kept, over all of the time."
    if study.target:
        missed = " A point has a mean time only if no repeat missed it."
        yield f"The target is {study.target}.{missed if targets.describe_misses(study.rows) else ''}"
    if len(study.metrics) > MOST_METRICS:
        yield f"results.csv has all {len(study.metrics)} metrics."
    yield from remarks_on_the_setup(study)


def _of_points(
    study: Study, title: str, cells: list[Cells], shown: list[Repeats], footnotes: list[str]
) -> Table:
    columns = figure_columns(*map(study.title, _key_axes(study)), *(heading for heading, _ in cells))
    rows = [[*_labels(study, repeats), *(word(repeats) for _, word in cells)] for repeats in shown]
    return Table(title, columns, rows, footnotes, keys=len(_key_axes(study)))


def _metrics(study: Study) -> list[str]:
    """Choose the metrics that have a column: the target's first, and then any that were not finite."""

    def rank(metric: str) -> tuple[bool, bool]:
        is_finite = not any(targets.last_value(repeats, metric).not_finite for repeats in study.points)
        return all(target.metric != metric for target in study.targets), is_finite

    aimed_at = {target.metric for target in study.targets}
    told = (name for name in study.metrics if name != "step" or name in aimed_at)  # the job's own count
    return sorted(told, key=rank)[:MOST_METRICS]


def _telling_metrics(study: Study) -> list[str]:
    """Leave the target's out if every run reached it: its last value is then just the target."""
    all_reached = study.target and all(targets.outcome_of(row) == targets.REACHED for row in study.rows)
    return _metrics(study)[1:] if all_reached else _metrics(study)


def _ratios_shown(study: Study) -> list[Measure]:
    """Leave throughput out where it is only the step time upside down."""
    batches = {row["global_batch_size"] for row in study.rows if row["valid"]} - {None}
    return [one for one in measures.measured(study) if one.name != measures.THROUGHPUT or len(batches) > 1]


def _key_axes(study: Study) -> list[str]:
    """A fixed limit still differs between points if some have one host, and so no link."""
    differing = [axis for axis in study.axes if len({one.point[axis] for one in study.points}) > 1]
    return [axis for axis in study.axes if axis in (*study.varied, *differing)] or list(study.axes)


def _labels(study: Study, repeats: Repeats) -> list[str]:
    return [study.amount(axis, repeats.point[axis]) for axis in _key_axes(study)]


def _reading(measure: Measure, repeats: Repeats) -> str:
    reading = measure.read(repeats)
    return str(reading.misses) if reading.misses else _with_margin(reading.estimate)


def _last_value(metric: str, repeats: Repeats) -> str:
    last = targets.last_value(repeats, metric)
    if last.not_finite:
        words = listed(map(targets.format_metric, last.not_finite))
        count = len(last.not_finite)
        return words if count == last.runs else f"{words} in {count} of {last.runs}"
    if last.estimate is None:
        return _why_none(repeats, COLUMN_PREFIX + metric)
    mean, margin = last.estimate.mean, last.estimate.margin
    return targets.format_metric(mean) + ("" if margin is None else f" \u00b1 {margin:.2g}")


def _why_none(repeats: Repeats, column: str) -> str:
    lost = targets.losses_of(repeats, column)
    if lost.reached or lost.withheld:
        return str(lost)
    return targets.WITHHELD if repeats.withholds(column) else MISSING


def _with_margin(found: Estimate | None) -> str:
    if found is None:
        return MISSING
    mean = format_number(found.mean)
    if found.margin is None:  # one run, or an interval that ends at zero
        return _with_interval(found, format_number)
    decimals = len(mean.partition(".")[2])
    decimals = next((more for more in range(decimals, decimals + 3) if round(found.margin, more)), decimals)
    return f"{found.mean:,.{decimals}f} \u00b1 {found.margin:,.{decimals}f}"


def _with_interval(found: Estimate | None, spell: Callable[[float], str]) -> str:
    if found is None or found.low is None or found.high is None:
        return cell(found and found.mean, spell)
    return f"{spell(found.mean)} ({spell(found.low)}\u2013{spell(found.high)})"


def _ratio_text(ratio: float) -> str:
    """Only 1 itself may read as 1, since that tells whether an interval holds it."""
    if not 0.01 <= ratio < 10**6:
        return f"{ratio:.2g}"
    if ratio == 1 or abs(ratio - 1) >= 0.01:
        return format_number(ratio)
    return f"{ratio:.{math.ceil(-math.log10(abs(ratio - 1)))}f}"
