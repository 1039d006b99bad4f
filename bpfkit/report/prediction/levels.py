"""The conditions to predict: those that the user lists, or else a range of bandwidths."""

import math
from collections.abc import Mapping
from typing import Any

from bpfkit.config.axes import Level, Point, axis_of
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.sweeps import grid
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.prediction import Condition, recorded_condition

BANDWIDTH, LATENCY, CLOCK, HOSTS = COLUMNS = Condition._fields
MOST_POINTS = 1000

_ROUND_RATES = [factor * 10**power for power in range(4, 14) for factor in (1, 2.5, 5)]
_USUAL_KNEE_BPS = 25 * 10**9


def read_levels(given: Mapping[str, object]) -> grid.Axes:
    """Read each axis as a sweep does. `given` is by column, and None there is an axis that is not given."""
    axes: dict[str, tuple[Level, ...]] = {}
    for column, listed in given.items():
        if listed is None:
            continue
        axis = axis_of(column)
        value = Value.of(listed, axis.flag)
        by_column = axis.read(value)
        if by_column.keys() - {column}:
            value.fail(
                "a prediction gives all hosts the same level; measure unequal ones with `bpfkit sweep`"
            )
        if not by_column.get(column):
            value.fail("the list of values is empty")
        axes |= by_column
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"that makes {count:,} points, and a prediction holds {MOST_POINTS:,}; list fewer")
    return axes


def bandwidths_around(knee_bps: float | None, recorded_bps: float | None) -> grid.Axes:
    """Choose round rates from well below the knee to just past it, the recorded one, and no limit."""
    knee = knee_bps or _USUAL_KNEE_BPS
    rates = [round(rate) for rate in _ROUND_RATES if knee / 25 <= rate <= knee * 2.5]
    return {BANDWIDTH: grid.in_order([*rates, recorded_bps, None])}


def condition_at(model: Model, point: Point) -> Condition:
    """Make the condition of a point. What the point does not name stays as it was recorded."""
    was = recorded_condition(model)
    leaves_the_clock_to_the_cards = CLOCK in point and point[CLOCK] is None
    if leaves_the_clock_to_the_cards and _had_a_set_clock(model):
        raise NotReplayable(
            "its GPU clock was set, so the clock that the cards would choose is not known; "
            "name a clock in MHz, or profile a run without --gpu-clock"
        )
    changed: dict[str, Any] = {column: point[column] or None for column in COLUMNS if column in point}
    return was._replace(gpu_clock_mhz=None, hosts=None)._replace(**changed)


def _had_a_set_clock(model: Model) -> bool:
    return model.run is not None and model.run.row()[CLOCK] is not None
