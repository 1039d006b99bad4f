"""From a job and a host to what the host program is asked."""

from collections.abc import Iterable
from typing import cast

import msgspec

from bpfkit.common import defaults, image_names
from bpfkit.common.job_settings import FOR_LAUNCHER
from bpfkit.config.host import Gpus, Host
from bpfkit.config.job import Job, Wish
from bpfkit.host.conditions import later, sites
from bpfkit.host.conditions.kinds import AnyKind, any_needs_root, kind_for, quantities, refuse_conflicts
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.conditions import Ask, LaterAsk
from bpfkit.protocol.hosts import GpuChoice
from bpfkit.protocol.jobs import JobSpec
from bpfkit.remote.transports import transport_of


def asks_of(job: Job, host: Host) -> list[Ask]:
    if rate := later.first_rate(job.timeline, has_bandwidth=bool(job.wish(BANDWIDTH))):
        job = job.with_wish(BANDWIDTH, Wish(rate))
    asks = (ask_of(kind_for(q, job.limiter), job.wish(q), job, host) for q in quantities() if job.wish(q))
    return list(filter(None, asks))


def later_asks_of(job: Job, host: Host) -> list[LaterAsk]:
    return (
        later.later_asks(job.timeline, host.name, job.sites, job.limiter) if job.changes_the_network else []
    )


def needs_root(job: Job, hosts: Iterable[Host]) -> bool:
    return job.changes_the_network or any(any_needs_root(asks_of(job, host)) for host in hosts)


def refuse_conflicting_conditions(job: Job, host: Host) -> None:
    refuse_conflicts(asks_of(job, host))
    if later_asks_of(job, host):
        later.refuse_later_conflicts(job.timeline, asks_of(job, host))


def ask_of(kind: AnyKind, wish: Wish, job: Job, host: Host) -> Ask | None:
    return sites.ask_of(kind, host.name, job.sites, wish.common, wish.by_host, wish.by_pair)


def gpus_of(job: Job, host: Host) -> GpuChoice:
    """Give the job's choice of GPUs. None leaves it to the host's own setting."""
    gpus = job.gpus_by_host.get(host.name, _share_of(job, host) if host.is_emulated else job.gpus)
    gpus = transport_of(host).narrowed_gpus(host, gpus)
    return list(gpus) if isinstance(gpus, tuple) else gpus


def _share_of(job: Job, host: Host) -> Gpus | None:
    """Give an emulated host's part of the job's GPUs. Unless they were named, idle ones are left out."""
    takes_one_each = job.gpus is None and job.launch == defaults.LAUNCH
    return host.gpus[: job.nproc] if takes_one_each and isinstance(host.gpus, tuple) else host.gpus


def runtime_of(job: Job, host: Host) -> str:
    if chosen := job.runtime or host.runtime:
        return chosen
    image = job.image or (None if host.local else host.image)
    if image_names.is_for_apptainer(image):
        return defaults.FILE_RUNTIME
    transport = transport_of(host)
    return transport.runtime_with_image if image else transport.runtime_without_image


def spec_of(job: Job, host: Host) -> JobSpec:
    for_launcher = {setting.field: getattr(job, setting.field) for setting in FOR_LAUNCHER}
    return {
        **cast(JobSpec, for_launcher),
        "timeline": job.timeline,
        "runtime": runtime_of(job, host),
        "image": job.image,
        "mounts": msgspec.to_builtins(list(job.mounts)),
        "env": job.env,
        "gpus": gpus_of(job, host),
        "nproc": job.nproc,
        "cpus": job.cpus_on(host.name),
        "memory_bytes": job.memory_bytes,
        "shm_bytes": job.shm_bytes,
        "port": job.port,
        "spare_ports": job.spare_ports,
    }
