"""The cores that a run gets for each of its GPUs."""

from collections.abc import Collection
from typing import cast

from msgspec.structs import replace

from bpfkit.common.format import plural
from bpfkit.common.units import Fractional
from bpfkit.config.axes import Level, PerHostAxis, Point, Variation, on_hosts
from bpfkit.config.axes._share import ShareAxis
from bpfkit.errors import InputError

_LEAST_CORES = 0.01  # Docker's


class CoresPerGpu(PerHostAxis, ShareAxis):
    order = 30
    key = parameter = column = "cpus_per_gpu"
    title = "cores per GPU"
    help = "cores. For one host: node2=1,2."
    unit = Fractional()
    job_field = "cpus"

    def apply(self, variation: Variation, point: Point) -> Variation:
        job, by_host = variation.job, self.levels_by_host(point)
        own = {host: self._cores(variation, level, [host]) for host, level in by_host.items()}
        job = replace(job, cpus_by_host={**job.cpus_by_host, **own})
        if self.column in point:
            others = variation.hosts.keys() - job.cpus_by_host.keys()
            job = replace(job, cpus=self._cores(variation, point[self.column], others))
        return variation._replace(job=job)

    def _cores(self, variation: Variation, level: Level, hosts: Collection[str]) -> float:
        cores = round(cast(float, level) * self.gpus_on_each_host(variation), 6)
        if cores < _LEAST_CORES:
            raise InputError(f"a container needs {_LEAST_CORES} cores at least")
        present = {name: host["cores"] for name, host in variation.hosts.items() if name in hosts}
        self.refuse_if_too_much(cores, "cores", present)
        return cores

    def phrase(self, column: str, level: Level) -> str:
        return f"{self.amount(level)} {plural(cast(float, level), 'core')} per GPU{on_hosts(column)}"
