"""What starts again after a failure."""

from typing import cast, get_args

from msgspec.structs import replace

from bpfkit.common.parse import parse_choice
from bpfkit.common.units import Fractional
from bpfkit.config.axes import Axis, Level, Point, Variation
from bpfkit.protocol.timeline import RestartPolicy


class Restart(Axis):
    order = 80
    key = parameter = column = job_field = "restart"
    title = "restart policy"
    help = "job, host or never."
    unit = Fractional()
    is_tried_first = True
    is_of_the_method = True

    def parse(self, text: str) -> Level:
        return parse_choice(text, get_args(RestartPolicy))

    def apply(self, variation: Variation, point: Point) -> Variation:
        return variation._replace(job=replace(variation.job, restart=cast(RestartPolicy, point[self.column])))

    def phrase(self, column: str, level: Level) -> str:
        return "no restart" if level == "never" else f"{level} restart"
