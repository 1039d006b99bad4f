"""The steps between calls of the script's checkpoint hook."""

from typing import cast

from msgspec.structs import replace

from bpfkit.common.format import counted
from bpfkit.common.units import Whole
from bpfkit.config.axes import Axis, Level, Point, Variation


class CheckpointEvery(Axis):
    order = 90
    key = parameter = column = job_field = "checkpoint_every"
    title = "steps between checkpoints"
    help = "the steps between calls of the checkpoint hook."
    unit = Whole()
    is_of_the_method = True

    def apply(self, variation: Variation, point: Point) -> Variation:
        return variation._replace(job=replace(variation.job, checkpoint_every=cast(int, point[self.column])))

    def phrase(self, column: str, level: Level) -> str:
        return f"a checkpoint every {counted(cast(int, level), 'step')}"
