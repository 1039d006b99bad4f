"""A sweep's means and logged metrics as plain rows, for JSON and for pandas."""

from collections.abc import Iterator

from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.records.run import Row
from bpfkit.report.sweep import goodput, measures, significance, targets
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.estimates import as_keys
from bpfkit.sweeps.results import Repeats

_MEANS = (
    "step_ms",
    "mean_step_ms",
    "samples_per_s",
    "tokens_per_s",
    "sent_bytes_per_step",
    "energy_j_per_step",
)


def point_records(study: Study) -> list[Row]:
    """List the means of each point, with their 95% confidence intervals."""
    against_baseline = measures.measured(study) if study.baseline else []
    scaling = measures.scaling_efficiency(study)
    records = []
    for repeats in study.points:
        valid = sum(row["valid"] for row in repeats.rows)
        record: Row = {**repeats.point, "runs": len(repeats.rows), "valid_runs": valid}
        for column in _MEANS:
            record |= as_keys(column, repeats.estimate(column))
        if measures.has_goodput(study):
            record |= _goodput(repeats)
        efficiency = scaling.read(repeats).estimate
        record["scaling_efficiency"] = efficiency.mean if efficiency else None
        if study.targets:
            record |= _target(study, repeats)
        for metric in study.metrics:
            last = targets.last_value(repeats, metric)
            record |= as_keys(COLUMN_PREFIX + metric, last.estimate)
            if last.not_finite:
                record[COLUMN_PREFIX + metric] = str(last.not_finite[0])
        for measure in against_baseline:
            ratio = significance.against_baseline(study, measure)
            test = significance.compared(study, measure, repeats, study.baseline_of(repeats))
            record |= as_keys(ratio.name, ratio.read(repeats).estimate)
            record[f"{ratio.name}_p"] = test.p if test else None
        records.append(record)
    return records


def curve_records(study: Study) -> Iterator[Row]:
    for repeats in study.points:
        for row in repeats.rows:
            if row["run"]:
                about = {**repeats.point, **{key: row[key] for key in ("repeat", "run", "valid")}}
                for metric, points in study.run_named(row["run"]).curves().items():
                    yield from ({**about, "metric": metric, **point._asdict()} for point in points)


def _goodput(repeats: Repeats) -> Row:
    found = measures.GOODPUT.read(repeats).estimate
    record = as_keys("goodput", found)
    if found and found.high == 1:  # the interval was cut there, so it has no one margin
        record["goodput_ci"] = None
    return {**record, "lost_share": goodput.lost_shares(repeats), "given_up_runs": repeats.given_up}


def _target(study: Study, repeats: Repeats) -> Row:
    reading = measures.time_to_target(study).read(repeats)
    counts = {f"{name}_runs": count for name, count in reading.misses._asdict().items()}
    energy = as_keys("energy_j_to_target", measures.energy_to_target(study).read(repeats).estimate)
    return {"target": reading.misses.outcome, **as_keys(targets.TIME, reading.estimate), **counts, **energy}
