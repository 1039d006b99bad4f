"""A predicted curve with its range, under the measured points."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bpfkit.config.axes import Point
from bpfkit.report.prediction.levels import COLUMNS, HOSTS
from bpfkit.report.sweep.curves import Scale
from bpfkit.report.sweep.drawing.lettering import size_of
from bpfkit.report.sweep.drawing.sheet import INK, SMALL, key
from bpfkit.report.sweep.predicted import Beside, Forecast
from bpfkit.report.sweep.study import Study
from bpfkit.traces.replay.prediction import PredictedPoint

_PIECES = 24  # of a whole axis
_BAND_OPACITY = 0.18


class PredictedCurve(NamedTuple):
    forecast: Forecast
    at_levels: dict[float, Beside]  # by place on the axis
    line: dict[float, PredictedPoint]


def predicted_curve(study: Study, axis: str, levels: Point, scale: Scale) -> PredictedCurve | None:
    """Predict along an axis, with the other axes at `levels`."""
    forecast = study.forecasts.covering(levels) if axis in COLUMNS else None
    if forecast is None:
        return None
    at_levels = {
        scale.places[level]: one
        for level in study.axes[axis]
        if (repeats := study.at({**levels, axis: level}))
        for one in forecast.points
        if one.point == repeats.point
    }
    if len(at_levels) < 2:
        return None
    line = {place: one.predicted for place, one in at_levels.items()}
    if axis != HOSTS:
        for place, point in _between(at_levels, axis, scale):
            line[place] = forecast.at(point)
    return PredictedCurve(forecast, at_levels, dict(sorted(line.items())))


def _between(at_levels: dict[float, Beside], axis: str, scale: Scale) -> Iterator[tuple[float, Point]]:
    """Yield points between the levels that stand to scale, since the curve bends there."""
    to_scale = [
        (place, level, one.point)
        for place, one in at_levels.items()
        if isinstance(level := one.point[axis], int | float) and level not in scale.detached
    ]
    for (left, low, point), (right, high, _) in itertools.pairwise(to_scale):
        pieces = round(_PIECES * (right - left))
        for share in (piece / pieces for piece in range(1, pieces)):
            level = low * (high / low) ** share if scale.is_log else low + share * (high - low)
            yield left + share * (right - left), {**point, axis: level}


def draw_predicted(axes: Axes, curve: PredictedCurve, colour: str, *, with_errors: bool) -> None:
    places = list(curve.line)
    _, steps, lows, highs = zip(*curve.line.values(), strict=True)
    axes.fill_between(places, lows, highs, color=colour, alpha=_BAND_OPACITY, linewidth=0, zorder=1)
    axes.plot(places, steps, "--", color=colour, linewidth=1, zorder=1.5, gid="predicted")
    for place, one in curve.at_levels.items():
        if with_errors and one.measured_ms:
            axes.annotate(
                "from here" if one.is_source else f"{one.error_pct:+.1f}%",
                (place, one.measured_ms),
                xytext=(0, 6),
                textcoords="offset points",
                ha="center",
                fontsize=size_of(SMALL),
                color=INK,
            )


def predicted_keys(study: Study, curves: Sequence[PredictedCurve], colour: str) -> dict[str, Line2D]:
    sources = {curve.forecast.run.id: curve.forecast.source for curve in curves}
    origin = "one run of each setting"
    if len(sources) == 1:
        origin = f"one run at {study.describe_varied(*sources.values())}"
    errors = [
        abs(one.error_pct)
        for curve in curves
        for one in curve.at_levels.values()
        if one.error_pct is not None and not one.is_source
    ]
    off = f", which is off by {max(errors):.1f}% at most" if errors else ""
    return {
        f"predicted from {origin}": key(color=colour, linestyle="--", linewidth=1),
        f"range of the prediction{off}": key(
            color=colour, linewidth=6, alpha=_BAND_OPACITY, solid_capstyle="butt"
        ),
    }
