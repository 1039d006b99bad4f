"""What is compared between points, such as a step's time."""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from bpfkit.report.sweep import targets
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import Misses
from bpfkit.sweeps.estimates import Estimate, Sample, estimate
from bpfkit.sweeps.results import Repeats

THROUGHPUT = "throughput"


class Reading(NamedTuple):
    """One measure at one point. Where a repeat missed the target, the others give no estimate."""

    estimate: Estimate | None
    by_seed: Sample = MappingProxyType({})  # the values of the valid runs
    invalid: Sequence[float] = ()  # what the invalid runs measured
    unmeasured: bool = False  # a run was invalid, and has nothing to draw
    misses: Misses = Misses()
    is_withheld: bool = False  # in some valid run

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values())


class Measure(NamedTuple):
    name: str
    title: str
    unit: str | None
    read: Callable[[Repeats], Reading]
    is_relative: bool = False  # to something that stands at 1
    is_percent: bool = False
    can_be_predicted: bool = False
    is_more_better: bool = False  # of those that methods are ranked by

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def of_column(
    name: str, title: str, unit: str | None, column: str, convert: Callable[[float], float] = float
) -> Measure:
    def read(repeats: Repeats) -> Reading:
        by_seed = {seed: convert(value) for seed, value in repeats.by_seed(column).items()}
        invalid = list(map(convert, _not_given_up(repeats).values(column, valid=False)))
        unmeasured = _invalid_runs(repeats) > len(invalid)
        misses = targets.losses_of(repeats, column)
        found = None if misses else estimate(list(by_seed.values()))
        return Reading(found, by_seed, invalid, unmeasured, misses, repeats.withholds(column))

    return Measure(name, title, unit, read)


def _read_goodput(repeats: Repeats) -> Reading:
    if "goodput" not in repeats.rows[0]:
        return Reading(None)
    reading = of_column("goodput", "Goodput", None, "goodput").read(repeats)
    if reading.estimate and reading.estimate.high:
        return reading._replace(estimate=reading.estimate._replace(high=min(reading.estimate.high, 1)))
    return reading


GOODPUT = Measure("goodput", "Goodput", None, _read_goodput, is_percent=True, is_more_better=True)


def step_time(study: Study) -> Measure:
    return of_column("step_time", "Step time", "ms", study.step_column)._replace(can_be_predicted=True)


def throughput(study: Study) -> Measure:
    for unit, column in (("tokens/s", "tokens_per_s"), ("samples/s", "samples_per_s")):
        if _is_measured(study, column):
            return of_column(THROUGHPUT, "Throughput", unit, column)
    return of_column(THROUGHPUT, "Throughput", "steps/s", study.step_column, lambda ms: 1000 / ms)


def energy_to_target(study: Study) -> Measure:
    """Like the time, it has no mean where a repeat missed the target."""
    every = of_column("energy_to_target", f"GPU energy to {study.target}", "J", "energy_j_to_target")

    def read(repeats: Repeats) -> Reading:
        found, misses = every.read(repeats), targets.misses_of(repeats)
        if misses and _is_measured(study, "energy_j_to_target"):
            return found._replace(estimate=None, misses=misses)
        return found

    return every._replace(read=read)


def time_to_target(study: Study) -> Measure:
    def read(repeats: Repeats) -> Reading:
        reached = [row for row in repeats.rows if targets.outcome_of(row) == targets.REACHED]
        by_seed = repeats._replace(rows=reached).by_seed(targets.TIME)
        invalid = [row[targets.TIME] for row in reached if not row["valid"]]
        unmeasured = any(not row["valid"] and not targets.outcome_of(row) for row in repeats.rows)
        misses = targets.misses_of(repeats)
        found = None if misses else estimate(list(by_seed.values()))
        return Reading(found, by_seed, invalid, unmeasured, misses)

    return Measure("time_to_target", f"Time to {study.target or 'target'}", "s", read)


def scaling_efficiency(study: Study) -> Measure:
    def read(repeats: Repeats) -> Reading:
        results, own = study.source_of(repeats)
        invalid = results.invalid_efficiencies(own)
        return Reading(results.efficiency(own), {}, invalid, _invalid_runs(own) > len(invalid))

    return Measure("scaling_efficiency", "Scaling efficiency", None, read, is_relative=True, is_percent=True)


def times(study: Study) -> list[Measure]:
    """List the times that methods are compared by, the most telling first."""
    found = [time_to_target(study)] if study.target else []
    if _is_measured(study, "step_ms"):
        found.append(step_time(study))
    elif _is_measured(study, "duration_s"):
        found.append(of_column("run_time", "Run time", "s", "duration_s"))
    return found


def measured(study: Study) -> list[Measure]:
    found = times(study)
    if has_goodput(study):
        found.append(GOODPUT)
    if _is_measured(study, "step_ms"):
        found.append(throughput(study))
        if _is_measured(study, "sent_bytes_per_step"):
            mib = of_column(
                "bytes", "Sent in a step", "MiB per host", "sent_bytes_per_step", lambda b: b / 2**20
            )
            found.append(mib)
        if study.target and _is_measured(study, "energy_j_to_target"):
            found.append(energy_to_target(study))
        if _is_measured(study, "energy_j_per_step"):
            found.append(of_column("energy", "GPU energy per step", "J", "energy_j_per_step"))
        elif _is_measured(study, "energy_j"):  # which is all that older runs have
            found.append(of_column("energy", "GPU energy per run", "kJ", "energy_j", lambda j: j / 1000))
    return found


def has_goodput(study: Study) -> bool:
    return any(row.get("goodput") is not None or row.get("given_up") for row in study.rows)


def _is_measured(study: Study, column: str) -> bool:
    return any(row[column] for row in study.rows)


def _invalid_runs(repeats: Repeats) -> int:
    return sum(not row["valid"] for row in _not_given_up(repeats).rows)


def _not_given_up(repeats: Repeats) -> Repeats:
    return repeats._replace(rows=[row for row in repeats.rows if not row.get("given_up")])
