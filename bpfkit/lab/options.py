"""What a lab is asked to be."""

import re
from dataclasses import dataclass

from bpfkit.common.lab_files import COLLEAGUE
from bpfkit.common.parse import parse_size
from bpfkit.errors import InputError

MAX_HOSTS = 250
SUDO_MODES = ("password", "free", "none")
_TAKEN_NAMES = (COLLEAGUE, "sshd", "nobody", "nogroup", "docker", "tty")


@dataclass(frozen=True)
class LabOptions:
    hosts: int = 2
    docker: bool = True
    bin: str | None = None
    share: tuple[str, ...] = ()
    user: str = "root"
    sudo: str = "password"
    colleague: bool = False
    shared_home: bool = False
    password_login: bool = False
    port: int = 22
    jump: bool = False
    mixed_nics: bool = False
    multiqueue: bool = False
    ipv6: bool = False
    link_bps: int | None = None
    management_bps: int | None = None  # of a second network, which then carries SSH
    gpus: int | None = None
    cpus: int | None = None
    memory: str | None = None
    slurm: bool = False
    podman: bool = False
    apptainer: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.hosts <= MAX_HOSTS:
            raise InputError(f"a lab has 1 to {MAX_HOSTS} hosts, not {self.hosts}")
        if self.slurm and self.hosts < 2:
            raise InputError("a Slurm lab has a login host and a compute host at least; use -n 2 or more")
        if not 1 <= self.port <= 65535:
            raise InputError(f"the SSH port must be 1 to 65535, not {self.port}")
        if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", self.user) or self.user in _TAKEN_NAMES:
            raise InputError(f"{self.user!r} cannot be the lab's user; try a plain name such as researcher")
        if self.sudo not in SUDO_MODES:
            raise InputError(f"sudo is one of {', '.join(SUDO_MODES)}, not {self.sudo!r}")
        if self.shared_home and self.user == "root":
            raise InputError("root cannot enter a shared home; add --user NAME")
        if self.memory is not None:
            parse_size(self.memory)
        if self.slurm and self.slurm_memory_mb < self.slurm_cpus:
            raise InputError(f"the memory is less than 1M for each of {self.slurm_cpus} CPUs; raise --memory")

    @property
    def users(self) -> list[str]:
        """Who can log in. The first is the user of the main inventory."""
        return [self.user, COLLEAGUE] if self.colleague else [self.user]

    @property
    def shared_folders(self) -> list[str]:
        """The folders that are one and the same on all hosts."""
        if self.slurm and self.user == "root":
            return ["/home", "/root"]
        return ["/home"] if self.slurm or self.shared_home else []

    @property
    def runtime(self) -> str:
        """The runtime that the inventory selects."""
        offered = {"docker": self.docker, "podman": self.podman, "apptainer": self.apptainer}
        return next((name for name, is_there in offered.items() if is_there), "process")

    @property
    def asks_for_password(self) -> bool:
        """Whether a user will need the lab's password, to log in or for sudo."""
        return self.password_login or (self.users != ["root"] and self.sudo == "password")

    @property
    def slurm_cpus(self) -> int:
        return self.cpus or 8

    @property
    def slurm_memory_mb(self) -> int:
        return parse_size(self.memory or "4000M") >> 20

    @property
    def slots(self) -> dict[str, int | str]:
        declared = {"gpus": self.gpus, "cpus": self.cpus, "memory": self.memory}
        return {name: amount for name, amount in declared.items() if amount is not None}
