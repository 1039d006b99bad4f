"""From a job and a host to what the host program is asked. Pure."""

import msgspec

from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.host.base import Json

_AS_THEY_ARE = (
    *(
        "command",
        "background",
        "launch",
        "servers",
        "image",
        "mounts",
        "env",
        "nproc",
        "cpus",
        "memory_bytes",
    ),
    *("shm_bytes", "port", "backend", "profile_steps", "steps", "warmup", "batch_size"),
)


def bandwidth_of(job: Job, host: Host) -> int | None:
    return job.bandwidth_by_host.get(host.name, job.bandwidth_bps)


def conditions_for(job: Job, host: Host) -> list[Json]:
    values = {
        job.limiter: bandwidth_of(job, host),
        "gpu_clock": job.gpu_clock_mhz,
        "gpu_power": job.gpu_power_w,
    }
    return [{"kind": kind, "value": value} for kind, value in values.items() if value]


def gpus_for(job: Job, host: Host) -> list[int] | str | None:
    """None leaves the choice to the host's own setting."""
    gpus = job.gpus_by_host.get(host.name, job.gpus)
    return list(gpus) if isinstance(gpus, tuple) else gpus


def runtime_of(job: Job, host: Host) -> str:
    return job.runtime or host.runtime or ("process" if host.local and not job.image else "docker")


def job_for(job: Job, host: Host, hosts: tuple[Host, ...]) -> Json:
    is_limited = any(bandwidth_of(job, other) for other in hosts)
    return {
        **msgspec.to_builtins({key: getattr(job, key) for key in _AS_THEY_ARE}),
        "runtime": runtime_of(job, host),
        "gpus": gpus_for(job, host),
        "sockets_only": is_limited and job.limiter != "mlnx",
        "data_adapters_only": is_limited and job.limiter == "mlnx",
    }
