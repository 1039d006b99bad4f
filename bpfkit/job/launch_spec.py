"""launch.json, which the host program writes, and the processes that are planned from it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import KeyPair, Lease, PacingSpec, ProfilerSpec, Until
    from bpfkit.protocol.roles import Role
    from bpfkit.protocol.timeline import Cue, RestartPolicy

FORMAT = 1


class LaunchError(Exception):
    """The job cannot start as described."""


@dataclass(frozen=True)
class JobHost:
    name: str
    address: str
    interface: str | None
    nproc: int
    gpus: Sequence[int]


@dataclass(frozen=True)
class Spec:
    run: str
    out: Path
    control: Path
    command: Sequence[str]
    background: Sequence[str]
    roles: Sequence[Role]
    launch: str
    servers: int
    host_index: int
    hosts: Sequence[JobHost]
    port: int
    spare_ports: Sequence[int]
    role_ports: dict[str, int]
    backend: str | None
    profiler: ProfilerSpec | None
    steps: int | None
    warmup: int
    profile_steps: int
    batch_size: int | None
    numa_cpus: Sequence[Sequence[int] | None]
    manual: bool
    confirm_within_s: float
    stop_grace_s: float
    mpi_key: KeyPair | None
    lease: Lease | None
    slurm_job: int | None
    timeout_s: float | None
    metrics: dict[str, str]  # patterns, by name
    until: Until | None
    pacing: PacingSpec | None
    restart: RestartPolicy
    checkpoint_every: int | None
    cues: Sequence[Cue]
    channel_secret: str | None

    @classmethod
    def parse(cls, text: str) -> Spec:
        raw = json.loads(text)
        if raw.get("format") != FORMAT:
            raise LaunchError(f"launch.json has format {raw.get('format')}, and this launcher reads {FORMAT}")
        values = {name: raw[name] for name in cls.__dataclass_fields__}
        values["hosts"] = [
            JobHost(**{name: host[name] for name in JobHost.__dataclass_fields__}) for host in raw["hosts"]
        ]
        values.update(out=Path(raw["out"]), control=Path(raw["control"]))
        return cls(**values)

    @property
    def host(self) -> JobHost:
        return self.hosts[self.host_index]

    @property
    def printed(self) -> Path:
        """The folder of the ranks' copies of their output, which lasts as long as the job."""
        return self.control / "printed"

    @property
    def master_address(self) -> str:
        return next(host.address for host in self.hosts if host.nproc)

    @property
    def first_rank(self) -> int:
        return sum(host.nproc for host in self.hosts[: self.host_index])

    @property
    def world_size(self) -> int:
        return sum(host.nproc for host in self.hosts)

    @property
    def ssh_port(self) -> int:
        return self.spare_ports[0]

    @property
    def vote_port(self) -> int:
        return self.spare_ports[1]

    @property
    def channel_port(self) -> int:
        return self.spare_ports[2]

    @property
    def has_timeline(self) -> bool:
        return bool(self.cues) or self.restart != "never"

    @property
    def has_channel(self) -> bool:
        return self.has_timeline or bool(self.roles)

    @property
    def hub(self) -> JobHost:
        """The host whose launcher serves the channel."""
        return next(host for host in self.hosts if host.nproc)

    def cpus_of(self, local_rank: int) -> Sequence[int]:
        """Give the cores that lie near a rank's GPU, or none if that is not known."""
        if local_rank >= len(self.numa_cpus):
            return ()
        return self.numa_cpus[local_rank] or ()


class Purpose(Enum):
    RANK = "rank"  # the job lasts as long as one of these does
    SERVER = "server"  # another role, or a BytePS server: it outlasts this host's ranks, for other hosts'
    SERVICE = "service"
    BACKGROUND = "background"
    PROBE = "probe"  # ends well when its stage is ready


@dataclass(frozen=True)
class PlannedProcess:
    name: str
    purpose: Purpose
    command: Sequence[str]
    env: dict[str, str]  # only what is added to the launcher's own
    rank: int | None = None
    cpus: Sequence[int] = ()
    stage: int = 0  # the index of its role, which starts when the earlier ones are ready

    @property
    def log(self) -> str:
        return f"{self.name}.log"


@dataclass(frozen=True)
class LaunchPlan:
    processes: Sequence[PlannedProcess]
    files: dict[Path, str] = field(default_factory=dict)  # private, and removed when the job ends
    pipes: Sequence[Path] = ()
