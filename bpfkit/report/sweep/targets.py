"""How a point's repeats fared on the way to the target, and where their metrics ended."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bpfkit.common.format import counted, listed, printable
from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.records.run import Row, Run
from bpfkit.records.withheld import is_withheld
from bpfkit.sweeps.estimates import Estimate, estimate
from bpfkit.sweeps.results import Repeats

TIME = "time_to_target_s"
REACHED, NOT_REACHED, DIVERGED = "reached", "not reached", "diverged"
PARTLY_REACHED, WITHHELD = "partly reached", "withheld"


class Target(NamedTuple):
    metric: str
    relation: str
    bound: float

    def __str__(self) -> str:
        return f"{printable(self.metric)} {self.relation} {self.bound:.12g}"


def target_of(run: Run) -> Target | None:
    until = run.record["job"].get("until")
    return Target(until["metric"], until["relation"], until["bound"]) if until else None


def outcome_of(row: Row) -> str | None:
    """Say how a run fared. A valid run that never gave the target's metric has not reached the target."""
    if "target" not in row:
        return None
    if is_withheld(row, TIME):
        return WITHHELD if row["valid"] else None
    return row["target"] or (NOT_REACHED if row["valid"] else None)


class Misses(NamedTuple):
    """The repeats that have no time to the target, and the valid ones that have one."""

    not_reached: int = 0
    diverged: int = 0
    reached: int = 0
    withheld: int = 0

    def __bool__(self) -> bool:
        return bool(self.not_reached or self.diverged or self.withheld)

    @property
    def has_missed(self) -> bool:
        return bool(self.not_reached or self.diverged)

    @property
    def runs(self) -> int:
        return sum(self)

    @property
    def outcome(self) -> str | None:
        if self.withheld:
            return WITHHELD
        if self.reached:
            return PARTLY_REACHED if self else REACHED
        if self.not_reached:
            return NOT_REACHED
        return DIVERGED if self.diverged else None

    def __str__(self) -> str:
        if self.withheld:
            return WITHHELD if self.withheld == self.runs else f"{self.withheld} of {self.runs} withheld"
        if not self.reached and not (self.not_reached and self.diverged):
            return self.outcome or ""
        counts = f"{self.reached} of {self.runs} reached"
        return f"{counts}, {self.diverged} diverged" if self.diverged else counts


def misses_of(repeats: Repeats) -> Misses:
    """Count them. A miss counts even if its run failed, since the slowest runs end at the time limit."""
    outcomes = [outcome_of(row) for row in repeats.rows]
    reached = sum(outcome_of(row) == REACHED and row["valid"] for row in repeats.rows)
    return Misses(outcomes.count(NOT_REACHED), outcomes.count(DIVERGED), reached, outcomes.count(WITHHELD))


def describe_misses(rows: Iterable[Row]) -> str:
    outcomes = Counter(outcome_of(row) for row in rows)
    words = {
        NOT_REACHED: "ended short of the target",
        DIVERGED: "diverged",
        WITHHELD: "had the time to the target withheld",
    }
    return listed(f"{counted(outcomes[key], 'run')} {words[key]}" for key in words if outcomes[key])


class LastValue(NamedTuple):
    """A metric's last value over the repeats. If one was not finite, there is no mean."""

    estimate: Estimate | None
    not_finite: list[float]
    runs: int


def last_value(repeats: Repeats, metric: str) -> LastValue:
    """Take the valid runs' values, and every one that is not finite, since a job may crash on those."""
    column = COLUMN_PREFIX + metric
    logged = [(float(row[column]), row["valid"]) for row in repeats.rows if row.get(column) is not None]
    finite = [value for value, valid in logged if valid and math.isfinite(value)]
    others = [value for value, _ in logged if not math.isfinite(value)]
    return LastValue(
        None if others else estimate(finite, can_be_negative=True), others, len(finite) + len(others)
    )


def format_metric(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4g}"
