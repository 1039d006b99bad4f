"""Where two methods change places along an axis. Only measured levels on both sides show that."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from bpfkit.config.axes import Level, Point
from bpfkit.report.sweep.levels import is_numeric
from bpfkit.report.sweep.measures import Measure, times
from bpfkit.report.sweep.significance import compared
from bpfkit.report.sweep.study import Study


class Crossing(NamedTuple):
    measure: Measure
    axis: str
    setting: Point  # the levels of the remaining axes
    low: Level
    high: Level
    faster_at_low: Level
    faster_at_high: Level
    is_clear: bool  # False if a side has single runs, whose noise is unknown

    def sentence(self, study: Study) -> str:
        assert study.method_axis
        first, second = (
            study.phrase(study.method_axis, m) for m in (self.faster_at_low, self.faster_at_high)
        )
        low, high = (study.phrase(self.axis, level) for level in (self.low, self.high))
        where = f" with {setting}" if (setting := study.describe_varied(self.setting)) else ""
        lead = f"{self.measure.title}{where}: {first} is faster at {low}, and {second} at {high}"
        if self.is_clear:
            return f"{lead}, so they cross in between."
        return f"{lead}, but single runs cannot tell a crossing from noise."

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"measure": self.measure.name}


class _Lead(NamedTuple):
    level: Level
    faster: Level
    is_clear: bool


def crossings(study: Study) -> list[Crossing]:
    return [
        found for measure in times(study) for axis in study.varied for found in along(study, axis, measure)
    ]


def along(study: Study, axis: str, measure: Measure) -> Iterator[Crossing]:
    method = study.method_axis
    if method is None or axis == method or not is_numeric(study.axes[axis]):
        return
    for setting in study.settings(axis, method):
        for pair in itertools.combinations(study.axes[method], 2):
            leads = (
                _lead(study, measure, {**setting, axis: level}, axis, pair) for level in study.axes[axis]
            )
            for low, high in itertools.pairwise(filter(None, leads)):
                if low.faster != high.faster:
                    is_clear = low.is_clear and high.is_clear
                    yield Crossing(
                        measure, axis, setting, low.level, high.level, low.faster, high.faster, is_clear
                    )


def _lead(study: Study, measure: Measure, at: Point, axis: str, pair: tuple[Level, Level]) -> _Lead | None:
    """Find the faster of two. A level where their repeats cannot tell them apart is on neither side."""
    assert study.method_axis
    first, second = (study.at({**at, study.method_axis: method}) for method in pair)
    found = compared(study, measure, first, second)
    if not found or found.ratio.mean == 1 or (found.p is not None and not found.is_clear):
        return None
    return _Lead(at[axis], pair[0] if found.ratio.mean < 1 else pair[1], found.is_clear)
