"""The cores that a run gets for each of its GPUs."""

from typing import cast

from msgspec.structs import replace

from bpfkit.common.format import plural
from bpfkit.common.units import Fractional
from bpfkit.config.axes import Level, Point, Variation
from bpfkit.config.axes._share import ShareAxis
from bpfkit.errors import InputError

_LEAST_CORES = 0.01  # Docker's


class CoresPerGpu(ShareAxis):
    order = 30
    key = parameter = column = "cpus_per_gpu"
    title = "cores per GPU"
    help = "cores."
    unit = Fractional()
    job_field = "cpus"

    def apply(self, variation: Variation, point: Point) -> Variation:
        cores = round(cast(float, point[self.column]) * self.gpus_on_each_host(variation), 6)
        if cores < _LEAST_CORES:
            raise InputError(f"a container needs {_LEAST_CORES} cores at least")
        self.refuse_if_too_much(
            cores, "cores", {name: host["cores"] for name, host in variation.hosts.items()}
        )
        return variation._replace(job=replace(variation.job, cpus=cores))

    def phrase(self, column: str, level: Level) -> str:
        return f"{self.amount(level)} {plural(cast(float, level), 'core')} per GPU"
