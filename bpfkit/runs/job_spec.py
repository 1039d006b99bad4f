"""From a job and a host to what the host program is asked. Pure."""

import msgspec

from bpfkit.common import defaults
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.host.conditions.kinds import kind_for, quantities
from bpfkit.protocol.conditions import Ask
from bpfkit.protocol.hosts import GpuChoice
from bpfkit.protocol.jobs import JobSpec


def asks_of(job: Job, host: Host) -> list[Ask]:
    return [
        {"kind": kind_for(quantity, job.limiter).name, "value": value}
        for quantity in quantities()
        if (value := job.wish(quantity).on(host))
    ]


def gpus_of(job: Job, host: Host) -> GpuChoice:
    """Give the job's choice of GPUs. None leaves it to the host's own setting."""
    gpus = job.gpus_by_host.get(host.name, job.gpus)
    return list(gpus) if isinstance(gpus, tuple) else gpus


def runtime_of(job: Job, host: Host) -> str:
    usual = defaults.LOCAL_RUNTIME if host.local and not job.image else defaults.RUNTIME
    return job.runtime or host.runtime or usual


def spec_of(job: Job, host: Host) -> JobSpec:
    return {
        "command": list(job.command),
        "background": list(job.background),
        "runtime": runtime_of(job, host),
        "launch": job.launch,
        "servers": job.servers,
        "image": job.image,
        "mounts": msgspec.to_builtins(list(job.mounts)),
        "env": job.env,
        "gpus": gpus_of(job, host),
        "nproc": job.nproc,
        "cpus": job.cpus,
        "memory_bytes": job.memory_bytes,
        "shm_bytes": job.shm_bytes,
        "port": job.port,
        "backend": job.backend,
        "profile_steps": job.profile_steps,
        "steps": job.steps,
        "warmup": job.warmup,
        "timeout_s": job.timeout_s,
        "metrics": job.metrics,
        "until": job.until,
        "batch_size": job.batch_size,
    }
