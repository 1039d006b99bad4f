"""How many GPUs a run takes on each host. On hosts with none, that is ranks."""

from typing import cast

from msgspec.structs import replace

from bpfkit.common.format import counted
from bpfkit.common.units import Whole
from bpfkit.config.axes import Axis, Level, Point, Variation
from bpfkit.config.job import Job
from bpfkit.errors import BadInput, hosts_error
from bpfkit.protocol.jobs import HostCheck


class GpusPerHost(Axis):
    order = 20
    key = "gpus"
    parameter = "gpus_per_host"
    column = "gpus_per_host"
    title = "GPUs per host"
    help = "how many GPUs; on hosts with none, ranks."
    unit = Whole()
    job_field = "nproc"

    def before_survey(self, job: Job) -> Job:
        return replace(job, nproc=None)

    def apply(self, variation: Variation, point: Point) -> Variation:
        count = cast(int, point[self.column])
        hosts: dict[str, HostCheck] = {
            name: {**found, "gpus": found["gpus"][:count], "nproc": count}
            for name, found in variation.hosts.items()
            if found["nproc"]  # the others have no ranks, and keep their GPUs
        }
        job = replace(variation.job, nproc=count)
        chosen = {name: tuple(gpu["index"] for gpu in found["gpus"]) for name, found in hosts.items()}
        if not any(chosen.values()):
            return variation._replace(job=job, hosts={**variation.hosts, **hosts})
        short = {
            name: BadInput(f"the sweep asks for {count} GPUs, and the job may use {len(gpus)} here")
            for name, gpus in chosen.items()
            if len(gpus) < count
        }
        if short:
            raise hosts_error(short)
        job = replace(job, gpus_by_host=job.gpus_by_host | chosen)
        return variation._replace(job=job, hosts={**variation.hosts, **hosts})

    def phrase(self, column: str, level: Level) -> str:
        return f"{counted(cast(int, level), 'GPU')} per host"
