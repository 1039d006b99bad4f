"""Which method leads at each setting of the other axes: to the target, per step, or in goodput."""

import math
from enum import StrEnum
from typing import Any, NamedTuple

from bpfkit.config.axes import Level, Point
from bpfkit.records.run import Row
from bpfkit.report.sweep import targets
from bpfkit.report.sweep.measures import GOODPUT, Measure, has_goodput, step_time, time_to_target
from bpfkit.report.sweep.significance import compared
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.estimates import Comparison, Estimate, as_keys
from bpfkit.sweeps.results import Repeats


class Standing(StrEnum):
    CLEAR = "clear"
    SINGLE_RUNS = "single runs"
    WITHIN_NOISE = "within noise"
    UNDECIDED = "undecided"  # a rival without a mean may have been sooner
    NONE_REACHED = "none reached"  # in all of its repeats


class Race(NamedTuple):
    setting: Point
    standing: Standing
    leader: Level = None  # the least mean, among the methods whose repeats all reached the target
    time: Estimate | None = None
    rivals: tuple[Level, ...] = ()  # those that keep the lead from being clear
    repeats_to_settle: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "setting": self.setting,
            "standing": self.standing.value,
            "leader": self.leader,
            **as_keys(targets.TIME, self.time),
            "rivals": list(self.rivals),
            "repeats_to_settle": self.repeats_to_settle,
        }


def races(study: Study) -> list[Race]:
    return _races(study, time_to_target(study)) if study.target else []


def step_races(study: Study) -> list[Race]:
    """Compare the methods by their steps, where there is no target to compare them by."""
    return _races(study, step_time(study)) if not study.targets and study.has(study.step_column) else []


def goodput_races(study: Study) -> list[Race]:
    return _races(study, GOODPUT) if has_goodput(study) else []


def _races(study: Study, measure: Measure) -> list[Race]:
    method = study.method_axis
    if method is None:
        return []
    found = []
    for setting in study.settings(method):
        field = {rival: study.at({**setting, method: rival}) for rival in study.axes[method]}
        if any(field.values()):
            found.append(_race(study, measure, setting, field))
    return found


def _race(study: Study, measure: Measure, setting: Point, field: dict[Level, Repeats | None]) -> Race:
    readings = {rival: measure.read(repeats) for rival, repeats in field.items() if repeats}
    means = {rival: reading.estimate for rival, reading in readings.items() if reading.estimate}
    if not means:
        unknown = tuple(rival for rival, reading in readings.items() if not reading.misses.has_missed)
        return Race(setting, Standing.UNDECIDED if unknown else Standing.NONE_REACHED, rivals=unknown)
    leader = (max if measure.is_more_better else min)(means, key=lambda rival: means[rival].mean)
    time, latest = means.pop(leader), max(readings[leader].values)
    unsettled = tuple(
        rival
        for rival, repeats in field.items()
        if rival != leader and rival not in means and _may_lead(study, measure, repeats, latest)
    )
    if unsettled:
        return Race(setting, Standing.UNDECIDED, leader, time, unsettled)
    leads = {rival: compared(study, measure, field[leader], field[rival]) for rival in means}
    close = {rival: lead for rival, lead in leads.items() if not _is_clear(measure, lead)}
    if time.low is None or any(means[rival].low is None for rival in close):
        return Race(setting, Standing.SINGLE_RUNS, leader, time, tuple(close))
    if not close:
        return Race(setting, Standing.CLEAR, leader, time)
    needed = [lead.repeats_to_settle if lead else None for lead in close.values()]
    enough = None if None in needed else max(filter(None, needed))
    return Race(setting, Standing.WITHIN_NOISE, leader, time, tuple(close), enough)


def _is_clear(measure: Measure, lead: Comparison | None) -> bool:
    return bool(lead and (lead.reversed() if measure.is_more_better else lead).is_clearly_below)


def _may_lead(study: Study, measure: Measure, repeats: Repeats | None, latest_s: float) -> bool:
    """Judge a method that has no mean."""
    if repeats and repeats.given_up == len(repeats.rows):
        return False
    return measure.name != time_to_target(study).name or _soonest_s(study, repeats) <= latest_s


def _soonest_s(study: Study, repeats: Repeats | None) -> float:
    """Find the soonest that any repeat reached the target, or might have if it had gone on."""
    rows = [row for row in repeats.rows if targets.outcome_of(row)] if repeats else []
    return min((_no_sooner_than_s(study, row) for row in rows), default=0)


def _no_sooner_than_s(study: Study, row: Row) -> float:
    if targets.outcome_of(row) in (targets.DIVERGED, targets.GIVEN_UP):
        return math.inf
    if targets.outcome_of(row) == targets.REACHED:
        return float(row[targets.TIME]) if row["valid"] else 0
    if targets.outcome_of(row) == targets.WITHHELD:
        return 0
    assert study.target
    curve = study.run_named(row["run"]).curves().get(study.target.metric)
    return curve[-1].time_s if curve else 0
