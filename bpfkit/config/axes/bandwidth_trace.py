"""The recorded rates that the bandwidth follows. A level is a file's name, without its folder."""

import os

from msgspec.structs import replace

from bpfkit.common.format import printable
from bpfkit.common.units import Fractional
from bpfkit.config.axes import Axis, Level, Point, Variation, split_at_commas
from bpfkit.config.bandwidth_trace import read_bandwidth_trace
from bpfkit.config.value import Value
from bpfkit.protocol.timeline import BandwidthTrace


class Traces(Axis):
    order = 65
    key = parameter = column = job_field = "bandwidth_trace"
    title = "bandwidth trace"
    help = "files of rates to follow, or none."
    unit = Fractional()
    is_tried_first = True
    needs_link = True

    def read(self, value: Value) -> dict[str, tuple[Level, ...]]:
        files: dict[Level, Value] = {}
        for item in _files(value):
            if (first := files.setdefault(item.parse(self.parse), item)) is not item:
                item.fail(f"{item.data!r} has the name of {first.data!r}. Give each trace its own name")
        return {self.column: tuple(files)}

    def read_traces(self, value: Value) -> dict[str, BandwidthTrace]:
        named = ((item.parse(self.parse), item) for item in _files(value))
        return {str(name): trace for name, item in named if name and (trace := read_bandwidth_trace(item))}

    def parse(self, text: str) -> Level:
        return None if text.lower() in ("none", "unlimited") else os.path.basename(os.path.abspath(text))

    def apply(self, variation: Variation, point: Point) -> Variation:
        name = point[self.column]
        trace = None if name is None else variation.traces[str(name)]
        return variation._replace(job=replace(variation.job, bandwidth_trace=trace))

    def amount(self, level: Level) -> str:
        return "none" if level is None else printable(str(level))

    def phrase(self, column: str, level: Level) -> str:
        return "no trace" if level is None else f"trace {self.amount(level)}"


def _files(value: Value) -> list[Value]:
    return [item for group in value.items() for item in split_at_commas(group)]
