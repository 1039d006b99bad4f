"""What a sweep's figures show, and where each value stands on an axis. Nothing here draws."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.format import shortened
from bpfkit.config.axes import Level, Point, axis_of
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Estimate, Repeats, Results

MOST_CURVES = 8  # in one panel
_LOG_FROM_RATIO = 8


class Metric(NamedTuple):
    """What a figure shows on its vertical axis."""

    name: str
    title: str
    unit: str | None  # None for a share of the ideal, which is drawn in percent
    estimate: Callable[[Repeats], Estimate | None]
    invalid: Callable[[Repeats], list[float]]  # what the invalid runs measured

    @property
    def label(self) -> str:
        return self.title if self.is_share else f"{self.title} ({self.unit})"

    @property
    def is_share(self) -> bool:
        return self.unit is None


class CurvePoint(NamedTuple):
    value: Level
    estimate: Estimate | None
    invalid: list[float]
    unmeasured: bool  # a run was invalid, and has no number to draw


# Panel's title -> curve's label -> its points.
Panels = dict[str, dict[str, list[CurvePoint]]]


class Scale(NamedTuple):
    label: str
    places: dict[Level, float]  # from 0 to 1
    ticks: dict[Level, str]
    is_numeric: bool


def metrics(results: Results, axis: str) -> Iterator[Metric]:
    """Choose the metrics to draw against an axis, from those that the runs measured."""

    def of(
        name: str, title: str, unit: str, column: str, convert: Callable[[float], float] = float
    ) -> Metric:
        return Metric(
            name,
            title,
            unit,
            lambda repeats: repeats.estimate(column, convert),
            lambda repeats: [convert(value) for value in repeats.values(column, valid=False)],
        )

    def is_measured(column: str) -> bool:
        return any(row[column] for row in results.rows)

    if not is_measured("step_ms"):
        if is_measured("duration_s"):
            yield of("run_time", "Run time", "s", "duration_s")
        return
    yield of("step_time", "Step time", "ms", results.step_column)
    if is_measured("samples_per_s"):
        yield of("throughput", "Throughput", "samples/s", "samples_per_s")
    else:
        yield of("throughput", "Throughput", "steps/s", results.step_column, lambda ms: 1000 / ms)
    if is_measured("energy_j"):
        yield of("energy", "GPU energy per run", "kJ", "energy_j", lambda joules: joules / 1000)
    if axis == grid.HOSTS:
        yield Metric(
            "scaling_efficiency", "Scaling efficiency", None, results.efficiency, results.invalid_efficiencies
        )


def panels_of(results: Results, axis: str, metric: Metric) -> Panels:
    """Sort the points into curves and panels.

    The other axes make the curves, as far as those can be told apart, and the rest make panels.
    """
    others = [other for other in results.varied if other != axis]
    split = len(others)
    while split > 1 and math.prod(len(results.axes[other]) for other in others[:split]) > MOST_CURVES:
        split -= 1
    panels: Panels = {}
    for point in grid.combinations(results.axes):
        # One host has no link, so its point belongs to the curve of every rate.
        repeats = results.at(point)
        if repeats is None:
            continue
        title = _name_of(point, others[split:])
        label = _name_of(point, others[:split])
        invalid = metric.invalid(repeats)
        unmeasured = sum(not row["valid"] for row in repeats.rows) > len(invalid)
        found = CurvePoint(point[axis], metric.estimate(repeats), invalid, unmeasured)
        panels.setdefault(title, {}).setdefault(label, []).append(found)
    return panels


def _name_of(point: Point, axes: Sequence[str]) -> str:
    return shortened(grid.describe({axis: point[axis] for axis in axes}), 60) if axes else ""


def heading(axis: str) -> str:
    return shortened(axis_of(axis).heading_of(axis), 40)


def scale_of(axis: str, values: Sequence[Level]) -> Scale:
    """Place the values of an axis, and word its ticks.

    Numbers stand to scale, which is logarithmic over a wide range. No limit stands a step beyond the last.
    """
    numbers = {value: number for value in values if (number := grid.as_number(value)) not in (None, math.inf)}
    finite = sorted({number for number in numbers.values() if number is not None})
    unit, size = axis_of(axis).unit.scale_for(max(finite, default=0))
    ticks = {
        value: f"{value / size:.4g}"
        if unit and isinstance(value, int | float)
        else shortened(grid.amount(axis, value), 24)
        for value in values
    }
    label = heading(axis) + (f" ({unit})" if unit else "")
    is_numeric = len(finite) + values.count(None) == len(values)
    if not is_numeric or len(finite) < 2:
        return Scale(
            label, {value: at / (len(values) - 1) for at, value in enumerate(values)}, ticks, is_numeric
        )
    is_log = finite[0] > 0 and finite[-1] >= _LOG_FROM_RATIO * finite[0] and len(finite) > 2
    stretch: Callable[[float], float] = math.log if is_log else float
    low, high = stretch(finite[0]), stretch(finite[-1])
    share = 1 - max(1 / len(finite), 0.22) if None in values else 1
    places = {value: share * (stretch(number or 0) - low) / (high - low) for value, number in numbers.items()}
    if None in values:
        places[None] = 1.0
    if is_log:
        label += ", log scale"
    return Scale(label, places, ticks, is_numeric=True)
