"""One host, however it was listed."""

from typing import Literal

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from bpfkit.protocol.hosts import HostSettings, ProcessId

# GPU indexes as nvidia-smi numbers them; () is none.
Gpus = tuple[int, ...] | Literal["all"]
EMULATED = "emulated"  # the transport


class Mount(Struct, frozen=True):
    source: str  # on the host; a leading ~ is the login user's home there
    target: str
    read_only: bool = False


class Slots(Struct, frozen=True):
    """What a host offers to the queue, where that is declared and not detected."""

    gpus: int
    cpus: float | None = None
    memory_bytes: int | None = None


class Allotment(Struct, frozen=True):
    """A host's part in a Slurm job."""

    job: int
    restarts: int  # a job that is requeued keeps its number, and gets other hosts
    gpu_count: int
    hosts_with_fewer: tuple[str, ...] = ()  # the job's hosts that have fewer GPUs
    network: str | None = None  # for srun's --network
    gpus: tuple[int, ...] = ()  # as nvidia-smi numbers them in the job's steps
    shares_dir: bool = False  # whether this machine sees the host's `dir`


class Emulation(Struct, frozen=True):
    """An emulated host's part of this machine."""

    holder: ProcessId  # of its namespaces
    users_pid: int | None  # holds the user namespace that jobs run in; root needs none
    cores: tuple[tuple[int, ...], ...]  # the hardware threads of each


class Host(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An inventory sets the fields from `interface` on with variables named `bpfkit_<field>`."""

    name: str
    transport: str = "ssh"
    address: str | None = None  # what ssh is given, if not the name
    user: str | None = None
    port: int | None = None
    ssh_args: tuple[str, ...] = ()  # -F, -i, -o and the like
    python: str = "python3"
    sudo_password: str | None = None  # from ansible_become_password; never stored
    slurm: Allotment | None = None
    emulation: Emulation | None = None
    is_deputy: bool = False  # this machine works on the host's files, in a folder that they share

    interface: str | None = None
    gpus: Gpus | None = None
    nproc: int | None = None
    image: str | None = None
    runtime: str | None = None
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    dir: str | None = None  # where runs are kept on the host
    grace_s: float | None = None  # how long an unconfirmed change or job lasts
    slots: Slots | None = None

    @property
    def local(self) -> bool:
        """Whether it is this machine."""
        return self.transport == "local"

    @property
    def is_emulated(self) -> bool:
        return self.transport == EMULATED

    @property
    def is_on_this_machine(self) -> bool:
        return self.local or self.is_emulated

    @property
    def cores(self) -> list[int]:
        """The hardware threads that an emulated host was dealt."""
        return sorted(thread for core in self.emulation.cores for thread in core) if self.emulation else []

    @property
    def shares_dir(self) -> bool:
        return self.is_emulated or (self.slurm is not None and self.slurm.shares_dir)

    def deputy(self) -> "Host":
        return replace(self, transport="local", slurm=None, is_deputy=True)

    def settings(self) -> HostSettings:
        """Pick what the host program is told."""
        return {
            "name": self.name,
            "interface": self.interface,
            "gpus": list(self.gpus) if isinstance(self.gpus, tuple) else self.gpus,
            "nproc": self.nproc,
            "image": self.image,
            "runtime": self.runtime,
            "mounts": to_builtins(list(self.mounts)),
            "env": self.env,
            "dir": self.dir,
            "grace_s": self.grace_s,
            "slurm": {"job": self.slurm.job, "gpus": list(self.slurm.gpus)} if self.slurm else None,
            "is_deputy": self.is_deputy,
            "is_emulated": self.is_emulated,
        }


class Inventory(Struct, frozen=True):
    hosts: tuple[Host, ...]
    ansible_sources: tuple[str, ...] = ()  # absolute paths, where the hosts came from Ansible inventories
    notes: tuple[str, ...] = ()  # about variables that the command line passes over
    listed: tuple[str, ...] = ()  # all its hosts' names, before any --limit
    groups: dict[str, set[str]] = {}
    is_from_a_flag: bool = False  # whether -H listed the hosts

    @property
    def slurm(self) -> Allotment | None:
        """The part of the first host that is in a Slurm job."""
        return next((host.slurm for host in self.hosts if host.slurm), None)


THIS_MACHINE = Inventory((Host(name="localhost", transport="local"),))
