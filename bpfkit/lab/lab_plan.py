"""The names, addresses and paths that follow from a lab's folder and options."""

import hashlib
import os
import re
import shutil
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

import bpfkit
from bpfkit.errors import BpfkitError, InputError
from bpfkit.lab.options import LabOptions

IMAGE = "bpfkit-lab:latest"
# Where hosts find that image as a file, and programs that are not the distribution's.
IMAGE_ARCHIVE = "/opt/lab/bpfkit-lab.tar"
IMAGE_SIF = "/opt/lab/bpfkit-lab.sif"
SITE_BIN = "/opt/lab/bin"
# /usr/local comes last, so that a host's python3 and docker are the distribution's.
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin"
_NIC_NAMES = ("eth0", "ens5", "enp3s0f1", "eno1")
_DATA_SUBNET = "198.51.100"  # reserved for documentation; used beside a management network
_JUMP_NUMBER = 253
_HUB_NUMBER = 254


def resolve_folder(folder: str | os.PathLike[str] | None) -> Path:
    state_home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return Path(folder or os.environ.get("BPFKIT_LAB") or state_home / "bpfkit/lab").expanduser().resolve()


def lab_id(folder: Path) -> str:
    """Name a lab by its folder's path alone, so that it can be ended even after the folder was deleted."""
    return "bpfkit-lab-" + hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]


@dataclass(frozen=True)
class LabHost:
    name: str
    address: str
    address6: str | None
    interface: str
    disk: Path
    login_address: str  # `address`, unless the lab has a management network


@dataclass(frozen=True)
class LabPlan:
    folder: Path
    options: LabOptions

    @property
    def id(self) -> str:
        return lab_id(self.folder)

    @property
    def hosts(self) -> list[LabHost]:
        return [self._host(f"node{number}", number) for number in range(1, self.options.hosts + 1)]

    @property
    def compute_hosts(self) -> list[LabHost]:
        """The hosts that run Slurm's jobs: all but the first, which is the login host."""
        return self.hosts[1:] if self.options.slurm else []

    @property
    def jump(self) -> LabHost | None:
        return self._host("jump", _JUMP_NUMBER) if self.options.jump else None

    @property
    def hosts_and_jump(self) -> list[LabHost]:
        return [*self.hosts, self.jump] if self.jump else self.hosts

    @property
    def hub_address(self) -> str:
        return self._address(_HUB_NUMBER)

    def shared(self, folder: str) -> Path:
        """Give the machine's path of one of the options' `shared_folders`."""
        return self.folder / f"hosts/shared-{Path(folder).name}"

    @property
    def image(self) -> str | None:
        """The lab's image, as the inventory's runtime names it."""
        return {"process": None, "apptainer": IMAGE_SIF}.get(self.options.runtime, IMAGE)

    @property
    def image_files(self) -> list[str]:
        """The files in which hosts find the lab's image."""
        if self.options.apptainer:
            return [IMAGE_ARCHIVE, IMAGE_SIF]
        return [IMAGE_ARCHIVE] if self.options.podman else []

    def original(self, image_file: str) -> Path:
        """Give the machine's path of one of `image_files`."""
        return self.folder / "images" / Path(image_file).name

    @property
    def apptainer(self) -> Path:
        """The machine's Apptainer."""
        found = shutil.which("apptainer", path=":".join([*self._bin, *os.get_exec_path()]))
        if not found:
            raise BpfkitError("the lab needs apptainer on the PATH or in --bin; conda-forge has a package")
        return Path(found).resolve()

    def inventory(self, user: str) -> Path:
        return self.folder / ("inventory.yml" if user == self.options.user else f"inventory-{user}.yml")

    def ssh_config(self, user: str) -> Path:
        return self.folder / ("ssh_config" if user == self.options.user else f"ssh_config-{user}")

    def key(self, name: str) -> Path:
        return self.folder / "keys" / name

    @property
    def borrowed(self) -> list[str]:
        """The machine's folders that hosts and containers see, read-only and at the same path."""
        wanted = ["/usr", sys.prefix, sys.base_prefix, *_link_folders(Path(sys.executable))]
        wanted += [*self._bin, *self.options.share]
        if self.options.slurm:  # The login host runs bpfkit, which an editable install leaves in a checkout.
            wanted.append(str(Path(bpfkit.__file__).parents[1]))
        if self.options.apptainer:
            wanted.append(str(self.apptainer.parents[1]))
        wanted += [os.path.realpath(folder) for folder in wanted]
        for folder in self._bin:
            wanted += [str(tool.resolve().parent) for tool in Path(folder).iterdir() if tool.is_file()]
        outermost: list[str] = []
        for folder in sorted(set(wanted)):
            if not any(Path(folder).is_relative_to(other) for other in [*outermost, "/bin", "/sbin"]):
                outermost.append(folder)
        return outermost

    @property
    def mounts(self) -> list[str]:
        """What a container of the lab's image needs."""
        return [f"{folder}:{folder}:ro" for folder in self.borrowed]

    @property
    def login_path(self) -> str:
        site = [SITE_BIN] if self.options.apptainer else []
        return ":".join([*site, *self._bin, SYSTEM_PATH, str(Path(sys.executable).parent)])

    @property
    def login_environment(self) -> dict[str, str]:
        variables = {"PATH": self.login_path, "LANG": "C.UTF-8"}
        if self.options.apptainer:
            variables["APPTAINER_BIND"] = ",".join(self.mounts)
        return variables

    @property
    def job_path(self) -> str:
        return ":".join([*self._bin, str(Path(sys.executable).parent), SYSTEM_PATH])

    def check(self) -> None:
        """Refuse folders that the lab cannot share or cannot name."""
        hosts_own = ["/", "/etc", "/home", "/root", "/run", "/tmp", "/var", "/var/tmp"]
        if self.image_files:
            hosts_own += ["/opt", "/opt/lab"]
        for folder in [*self._bin, *self.options.share]:
            if not os.path.isdir(folder):
                raise InputError(f"{folder}: no such folder")
            if folder in hosts_own:
                raise InputError(f"{folder}: each lab host has its own; name a folder inside it")
            if self.options.users != ["root"] and not os.stat(folder).st_mode & stat.S_IXOTH:
                raise InputError(f"{folder}: the lab's users could not enter it; open it with chmod 755")
        if self.options.apptainer:
            if str(self.apptainer.parents[1]) in hosts_own:
                raise InputError(f"{self.apptainer}: hosts cannot borrow it; give it a prefix of its own")
            if listed := next((folder for folder in self.borrowed if "," in folder), None):
                raise InputError(f"{listed}: Apptainer cannot bind a path with a comma in it")
        # OpenSSH, Ansible and Docker each give some of these a meaning, and have no escape in common.
        for folder in [str(self.folder), *self.borrowed]:
            if odd := re.search(r"""["'\\%${}:\x00-\x1f]""", folder):
                raise InputError(f"{folder}: the lab cannot use a path with {odd[0]!r} in it")
        if self.options.jump and re.search(r"[^\w/.,+=@-]", str(self.folder)):
            raise InputError(f"{self.folder}: ssh needs a path without spaces or symbols for a jump host")

    @property
    def _bin(self) -> list[str]:
        return [self.options.bin] if self.options.bin else []

    def _address(self, number: int) -> str:
        # Each lab takes its own part of the range reserved for benchmarks, because ssh tells its master
        # connections apart by address.
        high, low = divmod(int(self.id[-4:], 16) % 512, 256)
        return f"198.{18 + high}.{low}.{number}"

    def _host(self, name: str, number: int) -> LabHost:
        login = self._address(number)
        return LabHost(
            name=name,
            address=f"{_DATA_SUBNET}.{number}" if self.options.management_bps else login,
            login_address=login,
            address6=f"fd00:1ab::{number}" if self.options.ipv6 else None,
            interface=_NIC_NAMES[(number - 1) % len(_NIC_NAMES)] if self.options.mixed_nics else "eth0",
            disk=self.folder / "hosts" / name,
        )


def _link_folders(program: Path) -> list[str]:
    """List the folders that a chain of symbolic links leads through."""
    folders = [str(program.parent)]
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        folders.append(str(program.parent))
    return [folder for folder in folders if not folder.startswith("/etc/")]
