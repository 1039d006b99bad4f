"""A sweep's means and logged metrics as plain rows, for JSON and for pandas."""

from collections.abc import Iterator

from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.records.run import Row
from bpfkit.report.sweep import measures, targets
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.results import Estimate, Repeats


def point_records(study: Study) -> list[Row]:
    """List the means of each point. A key that ends in `_ci` is half of the 95% confidence interval."""
    ratios = [measures.against_baseline(study, one) for one in measures.measured(study) if study.baseline]
    scaling = measures.scaling_efficiency(study)
    records = []
    for repeats in study.points:
        valid = sum(row["valid"] for row in repeats.rows)
        record: Row = {**repeats.point, "runs": len(repeats.rows), "valid_runs": valid}
        for column in ("step_ms", "mean_step_ms", "samples_per_s"):
            record |= _pair(column, repeats.estimate(column))
        efficiency = scaling.read(repeats).estimate
        record["scaling_efficiency"] = efficiency.mean if efficiency else None
        if study.targets:
            record |= _target(study, repeats)
        for metric in study.metrics:
            last = targets.last_value(repeats, metric)
            record |= _pair(COLUMN_PREFIX + metric, last.estimate)
            if last.not_finite:
                record[COLUMN_PREFIX + metric] = str(last.not_finite[0])
        for ratio in ratios:
            record |= _pair(ratio.name, ratio.read(repeats).estimate)
        records.append(record)
    return records


def curve_records(study: Study) -> Iterator[Row]:
    for repeats in study.points:
        for row in repeats.rows:
            if row["run"]:
                about = {**repeats.point, **{key: row[key] for key in ("repeat", "run", "valid")}}
                for metric, points in study.run_named(row["run"]).curves().items():
                    yield from ({**about, "metric": metric, **point._asdict()} for point in points)


def _target(study: Study, repeats: Repeats) -> Row:
    reading = measures.time_to_target(study).read(repeats)
    counts = {f"{name}_runs": count for name, count in reading.misses._asdict().items()}
    return {"target": reading.misses.outcome, **_pair(targets.TIME, reading.estimate), **counts}


def _pair(key: str, found: Estimate | None) -> Row:
    mean, margin = found or (None, None)
    return {key: mean, f"{key}_ci": margin}
