"""A toy axis of a sweep, for `bpfkit/config/axes/`."""

from msgspec.structs import replace

from bpfkit.common.units import Whole
from bpfkit.config.axes import Axis


class WarmUp(Axis):
    key = parameter = column = "warmup_steps"
    title = "warm-up steps"
    help = "how many steps are left out."
    unit = Whole(least=0)
    job_field = "warmup"

    def apply(self, variation, point):
        return variation._replace(job=replace(variation.job, warmup=point[self.column]))
