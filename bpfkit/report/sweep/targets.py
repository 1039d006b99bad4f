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
PARTLY_REACHED, WITHHELD, GIVEN_UP = "partly reached", "withheld", "given up"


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
    if row.get("given_up"):
        return GIVEN_UP
    if is_withheld(row, TIME):
        return WITHHELD if row["valid"] else None
    return row["target"] or (NOT_REACHED if row["valid"] else None)


class Misses(NamedTuple):
    """The repeats that have no time to the target, or no other figure, and the valid ones that have one."""

    not_reached: int = 0
    diverged: int = 0
    reached: int = 0
    withheld: int = 0
    given_up: int = 0

    def __bool__(self) -> bool:
        return bool(self.not_reached or self.diverged or self.withheld or self.given_up)

    @property
    def has_missed(self) -> bool:
        return bool(self.not_reached or self.diverged or self.given_up)

    @property
    def runs(self) -> int:
        return sum(self)

    @property
    def outcome(self) -> str | None:
        if self.withheld:
            return WITHHELD
        if self.reached:
            return PARTLY_REACHED if self else REACHED
        if self.given_up:
            return GIVEN_UP
        if self.not_reached:
            return NOT_REACHED
        return DIVERGED if self.diverged else None

    def __str__(self) -> str:
        if self.given_up:
            return GIVEN_UP if self.given_up == self.runs else f"{self.given_up} of {self.runs} {GIVEN_UP}"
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
    not_reached, diverged, withheld = map(outcomes.count, (NOT_REACHED, DIVERGED, WITHHELD))
    return Misses(not_reached, diverged, reached, withheld, repeats.given_up)


def losses_of(repeats: Repeats, column: str) -> Misses:
    """Count the repeats whose figure was lost to their failures."""
    if not repeats.has_only_survivors(column):
        return Misses()
    withheld = sum(row["valid"] and is_withheld(row, column) for row in repeats.rows)
    return Misses(reached=len(repeats.values(column)), withheld=withheld, given_up=repeats.given_up)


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
        None if others or repeats.given_up else estimate(finite, can_be_negative=True),
        others,
        len(finite) + len(others),
    )


def format_metric(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4g}"
