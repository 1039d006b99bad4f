"""A job as it applies to one host: the job's own values, then the host's, then the defaults."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bpfkit.common import defaults, image_names
from bpfkit.common.job_settings import FOR_LAUNCHER

if TYPE_CHECKING:
    from bpfkit.protocol.files import CheckpointListing, Manifest
    from bpfkit.protocol.hosts import GpuChoice, HostSettings, MountSpec
    from bpfkit.protocol.jobs import InstallSpec, JobSpec, LauncherSettings, ProfilerSpec
    from bpfkit.protocol.roles import Role
    from bpfkit.protocol.timeline import TimelineSettings

_NO_SETTINGS: LauncherSettings = {}
_NO_TIMELINE: TimelineSettings = {}


class HostJob(NamedTuple):
    runtime: str = defaults.RUNTIME
    launch: str = defaults.LAUNCH
    image: str = defaults.IMAGE
    mounts: Sequence[MountSpec] = ()
    env: Mapping[str, str] = {}
    gpus: GpuChoice = None
    nproc: int | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    shm_bytes: int = defaults.SHM_BYTES
    port: int | None = None
    profiler: ProfilerSpec | None = None
    tree: Manifest | None = None  # the working folder's files, which `trees.py` has been sent
    cwd: str | None = None  # or a folder that is on the host already
    install: InstallSpec | None = None
    project: str = "default"  # whose install to use
    manual: bool = False
    sockets_only: bool = False  # also with no limit, so that the runs of a sweep can be compared
    data_adapters_only: bool = False  # the same for RDMA: only the adapters that a limit would cover
    lease_s: float | None = None
    resumes_from: CheckpointListing | None = None  # whose files have been sent like the code's
    stop_grace_s: float = 30
    timeline: TimelineSettings = _NO_TIMELINE
    spare_ports: Sequence[int] = ()  # the user's, which go round limits, delays and loss
    for_launcher: LauncherSettings = _NO_SETTINGS

    @property
    def roles(self) -> Sequence[Role]:
        return self.for_launcher.get("roles", ())

    @property
    def has_channel(self) -> bool:
        """Whether its launchers talk to each other."""
        has_cues = any(map(self.timeline.get, ("events", "bandwidth_trace", "fail_every_s")))
        return has_cues or bool(self.roles) or self.for_launcher.get("restart", "never") != "never"

    def has_ranks_on(self, host: str) -> bool:
        return all(host in role["hosts"] for role in self.roles if role["main"])


def job_on(host: HostSettings, spec: JobSpec) -> HostJob:
    given: dict[str, Any] = {}
    for layer in (host, spec):
        given.update({key: value for key, value in layer.items() if value is not None})
    if image_names.is_for_apptainer(given.get("image")):
        given.setdefault("runtime", defaults.FILE_RUNTIME)
    given["for_launcher"] = {one.field: given.get(one.field, one.default) for one in FOR_LAUNCHER}
    job = HostJob(**{key: value for key, value in given.items() if key in HostJob._fields})
    mounts = map(_at_home, [*host.get("mounts", []), *spec.get("mounts", [])])
    return job._replace(
        mounts=list({mount["target"]: mount for mount in mounts}.values()),
        env={**host.get("env", {}), **spec.get("env", {})},
    )


def _at_home(mount: MountSpec) -> MountSpec:
    return {
        "source": os.path.expanduser(mount["source"]),
        "target": os.path.expanduser(mount["target"]),
        "read_only": mount.get("read_only", False),
    }
