"""Looks up what `figures:` says of a sweep's axes, levels, measures and metrics."""

from bpfkit.common.format import printable
from bpfkit.config.axes import Level, on_hosts
from bpfkit.config.figures import Figures, Limits
from bpfkit.config.value import Value
from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import axes_called, is_named, matches

TIME = "time"  # the horizontal axis of a metric's figure


class Labels:
    """Entries for other sweeps are passed over here. `figure_settings` tells those from mistakes."""

    def __init__(self, figures: Figures, axes: grid.Axes) -> None:
        self._labels = {key: _words(value) for key, value in figures.labels}
        self._limits = {entry.key: limits for entry, limits in figures.limits}
        self._of_axes = {
            axis: label + ("" if is_named(axis) or key == axis else on_hosts(axis))
            for key, label in self._labels.items()
            for axis in axes_called(key, axes)
        }
        self._of_levels = {
            (axis, level): _words(value)
            for typed, (key, value) in figures.names
            for axis in axes_called(typed, axes)
            for level in matches(key, axis, axes[axis])
        }

    def of_axis(self, axis: str) -> str | None:
        return self._of_axes.get(axis)

    def of_level(self, axis: str, level: Level) -> str | None:
        return self._of_levels.get((axis, level))

    def of_measure(self, name: str) -> str | None:
        return self._labels.get(name)

    def of_metric(self, metric: str) -> str:
        return self._labels.get(COLUMN_PREFIX + metric) or self._labels.get(metric) or printable(metric)

    def limits(self, measure: str) -> Limits:
        return self._limits.get(measure, Limits())

    def limits_of_metric(self, metric: str) -> Limits:
        return self._limits.get(COLUMN_PREFIX + metric) or self.limits(metric)


def with_unit(label: str, unit: str | None) -> str:
    """Add the unit, which the user cannot change, unless the label has it already."""
    return f"{label} ({unit})" if unit and f"({unit})" not in label else label


def _words(value: Value) -> str:
    return printable(" ".join(value.text().split()))
