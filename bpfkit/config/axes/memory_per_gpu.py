"""The memory that a run gets for each of its GPUs."""

from typing import cast

from msgspec.structs import replace

from bpfkit.common.units import Bytes
from bpfkit.config.axes import Level, Point, Variation
from bpfkit.config.axes._share import ShareAxis
from bpfkit.errors import InputError

_LEAST_BYTES = 6 << 20  # Docker's


class MemoryPerGpu(ShareAxis):
    order = 40
    key = parameter = "memory_per_gpu"
    column = "memory_per_gpu_bytes"
    title = "memory per GPU"
    help = "sizes such as 32G."
    unit = Bytes()
    job_field = "memory_bytes"

    def apply(self, variation: Variation, point: Point) -> Variation:
        memory = cast(int, point[self.column]) * self.gpus_on_each_host(variation)
        if memory < _LEAST_BYTES:
            raise InputError(f"a container needs {self.unit.format(_LEAST_BYTES)} at least")
        present = {name: host["memory_bytes"] for name, host in variation.hosts.items()}
        self.refuse_if_too_much(memory, "of memory", present)
        return variation._replace(job=replace(variation.job, memory_bytes=memory))

    def phrase(self, column: str, level: Level) -> str:
        return f"{self.amount(level)} per GPU"
