"""A job, with its units resolved and its paths absolute."""

from typing import Literal

from msgspec import Struct

from bpfkit.config.host import Gpus, Mount

SAMPLE_COMMAND = ("python", "-m", "bpfkit.job.workloads.train")

Limiter = Literal["tc", "mlnx", "ip"]


class Install(Struct, frozen=True, kw_only=True):
    pip: tuple[str, ...] = ()
    requirements: str | None = None  # a file on this machine
    shell: tuple[str, ...] = ()


class Collect(Struct, frozen=True, kw_only=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Job(Struct, frozen=True, kw_only=True):
    """A field that is None takes each host's own setting, and then the default."""

    name: str | None = None
    command: tuple[str, ...] = SAMPLE_COMMAND
    background: tuple[str, ...] = ()
    runtime: Literal["docker", "process"] | None = None
    launch: Literal["per-gpu", "per-host", "mpi", "byteps"] = "per-gpu"
    servers: int = 1  # BytePS only
    image: str | None = None
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    workdir: str | None = None
    install: Install | None = None
    before: str | None = None  # a file of Ansible tasks
    after: str | None = None

    gpus: Gpus | None = None
    gpus_by_host: dict[str, Gpus] = {}
    nproc: int | None = None
    cpus: float | None = None  # per host
    memory_bytes: int | None = None  # per host
    shm_bytes: int = 8 << 30
    port: int | None = None
    backend: Literal["nccl", "gloo"] | None = None

    profile: str | None = None  # a name in collect/, or a YAML file of the user's
    profile_steps: int = 5
    steps: int | None = None
    warmup: int = 5
    batch_size: int | None = None  # samples per rank and step, where the job does not report it
    collect: Collect = Collect()

    bandwidth_bps: int | None = None
    bandwidth_by_host: dict[str, int | None] = {}  # None leaves that host unlimited
    limiter: Limiter = "tc"
    gpu_clock_mhz: int | None = None
    gpu_power_w: int | None = None
