"""The mean time between the failures that are drawn."""

from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from bpfkit.common.job_settings import parse_failure_interval
from bpfkit.common.units import Seconds
from bpfkit.config.axes import Axis, Level, Numbers, Point, Variation

_PERIODS_S = {"minute": 60, "hour": 3600, "day": 86400}


class FailEvery(Axis):
    order = 70
    key = parameter = "fail_every"
    column = job_field = "fail_every_s"
    title = "time between failures"
    help = "the mean time between failures, or never."
    unit = Seconds()
    is_tried_first = True

    def parse(self, text: str) -> Level:
        return None if text == "unlimited" else parse_failure_interval(text)  # as None is spelt from Python

    def apply(self, variation: Variation, point: Point) -> Variation:
        mean_s = cast(float | None, point[self.column])
        return variation._replace(job=replace(variation.job, fail_every_s=mean_s))

    def slug_of(self, column: str) -> str:
        return "failures"

    def amount(self, level: Level) -> str:
        return "never" if level is None else super().amount(level)

    def phrase(self, column: str, level: Level) -> str:
        return "no failures" if level is None else f"a failure every {self.amount(level)}"

    def as_drawn(self, levels: Sequence[Level]) -> Numbers:
        """A figure shows the rate, on which `never` has a true place."""
        shortest_s = min((float(level) for level in levels if level), default=1)
        period = next((name for name, length in _PERIODS_S.items() if length >= shortest_s), "day")
        rates = {level: _PERIODS_S[period] / float(level) if level else 0 for level in levels}
        return Numbers("Failure rate", f"per {period}", rates)
