"""What a sweep's figures show, and where each value stands on an axis. Pure."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bpfkit.sweeps import grid
from bpfkit.sweeps.grid import Value
from bpfkit.sweeps.results import Estimate, Repeats, Results
from bpfkit.ui.wording import shortened

MOST_CURVES = 8  # in one panel
_LOG_FROM_RATIO = 8


class Metric(NamedTuple):
    name: str
    label: str
    estimate: Callable[[Repeats], Estimate | None]
    invalid: Callable[[Repeats], list[float]]  # what the invalid runs measured


class CurvePoint(NamedTuple):
    value: Value
    estimate: Estimate | None
    invalid: list[float]
    unmeasured: bool  # a run was invalid, and has no number to draw


# Panel's title -> curve's label -> its marks.
Panels = dict[str, dict[str, list[CurvePoint]]]


class Scale(NamedTuple):
    label: str
    places: dict[Value, float]  # from 0 to 1
    ticks: dict[Value, str]
    is_numeric: bool


def metrics(results: Results, axis: str) -> Iterator[Metric]:
    def of(name: str, label: str, column: str, convert: Callable[[float], float] = float) -> Metric:
        return Metric(
            name,
            label,
            lambda repeats: repeats.estimate(column, convert),
            lambda repeats: [convert(value) for value in repeats.values(column, valid=False)],
        )

    def is_measured(column: str) -> bool:
        return any(row[column] for row in results.rows)

    if not is_measured("step_ms"):
        yield from [of("run_time", "Run time (s)", "duration_s")] * is_measured("duration_s")
        return
    yield of("step_time", "Step time (ms)", "step_ms")
    if is_measured("samples_per_s"):
        yield of("throughput", "Throughput (samples/s)", "samples_per_s")
    else:
        yield of("throughput", "Throughput (steps/s)", "step_ms", lambda ms: 1000 / ms)
    if is_measured("energy_j"):
        yield of("energy", "GPU energy per run (kJ)", "energy_j", lambda joules: joules / 1000)
    if axis == grid.HOSTS:
        yield Metric(
            "scaling_efficiency", "Scaling efficiency", results.efficiency, results.invalid_efficiencies
        )


def panels_of(results: Results, axis: str, metric: Metric) -> Panels:
    """The other axes make the curves, as far as those can be told apart, and the rest make panels."""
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
        title, label = (
            shortened(grid.describe({other: point[other] for other in part}), 60) if part else ""
            for part in (others[split:], others[:split])
        )
        invalid = metric.invalid(repeats)
        unmeasured = sum(not row["valid"] for row in repeats.rows) > len(invalid)
        mark = CurvePoint(point[axis], metric.estimate(repeats), invalid, unmeasured)
        panels.setdefault(title, {}).setdefault(label, []).append(mark)
    return panels


def heading(axis: str) -> str:
    title = shortened(grid.title(axis), 40)
    is_the_users = axis.startswith((grid.ARGUMENT, grid.VARIABLE))
    return title if is_the_users else title[0].upper() + title[1:]


def scale_of(axis: str, values: Sequence[Value]) -> Scale:
    """Numbers stand to scale, logarithmic over a wide range, and no limit a step beyond the last."""
    numbers = {value: number for value in values if (number := grid.as_number(value)) not in (None, math.inf)}
    finite = sorted({number for number in numbers.values() if number is not None})
    unit, size = _unit(axis, finite)
    ticks = {
        value: f"{value / size:.4g}"
        if unit and isinstance(value, int | float)
        else shortened(grid.amount(axis, value), 24)
        for value in values
    }
    label = heading(axis) + (f" ({unit})" if unit else "")
    is_numeric = len(finite) + (None in values) == len(values)
    if not is_numeric or len(finite) < 2:
        return Scale(
            label, {value: at / (len(values) - 1) for at, value in enumerate(values)}, ticks, is_numeric
        )
    is_log = finite[0] > 0 and finite[-1] >= _LOG_FROM_RATIO * finite[0] and len(finite) > 2
    stretch: Callable[[float], float] = math.log if is_log else float
    low, high = stretch(finite[0]), stretch(finite[-1])
    share = 1 - max(1 / len(finite), 0.22) if None in values else 1
    places = {value: share * (stretch(number or 0) - low) / (high - low) for value, number in numbers.items()}
    return Scale(
        label + ", log scale" * is_log, places | ({None: 1.0} if None in values else {}), ticks, True
    )


def _unit(axis: str, values: Sequence[float]) -> tuple[str, int]:
    largest = max(values, default=0)
    units = {
        grid.BANDWIDTH: ("Gbit/s", 10**9) if largest > 10**9 else ("Mbit/s", 10**6),
        grid.MEMORY: ("GiB", 2**30) if largest >= 2**30 else ("MiB", 2**20),
        grid.CLOCK: ("MHz", 1),
        grid.POWER: ("W", 1),
    }
    return units.get(axis, ("", 1))
