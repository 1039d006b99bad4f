"""A lab as its users hold it."""

import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from bpfkit.common.lab_files import COLLEAGUE
from bpfkit.errors import BpfkitError, InputError
from bpfkit.lab import (
    access,
    accounts,
    apptainer,
    docker_engine,
    image_archives,
    lab_folder,
    lab_processes,
    slurm,
    wiring,
)
from bpfkit.lab.boot import boot
from bpfkit.lab.lab_plan import IMAGE_ARCHIVE, LabHost, LabPlan, lab_id, resolve_folder
from bpfkit.lab.lab_processes import Namespaces
from bpfkit.lab.options import LabOptions
from bpfkit.lab.requirements import why_unavailable
from bpfkit.lab.skeleton import make_folder
from bpfkit.storage import locked

AnyPath = str | os.PathLike[str]
_BOOTING_AT_ONCE = 16


class LabHostSummary(TypedDict):
    name: str
    address: str
    address6: str | None
    login_address: str
    interface: str
    disk: str


class LabSummary(TypedDict):
    """A lab as `--json` gives it."""

    dir: str
    inventory: str
    ssh_config: str
    image: str | None
    user: str
    password: str | None
    colleague_inventory: str | None
    hosts: list[LabHostSummary]


class Lab:
    """Hosts in namespaces on this machine. Get one from `up` or `open`."""

    def __init__(self, folder: Path, record: lab_folder.LabRecord) -> None:
        self._plan = LabPlan(folder, record.options)
        self._namespaces = {name: Namespaces(name, self._plan.id, pid) for name, pid in record.pids.items()}
        self.dir = folder
        self.options = record.options
        self.user = record.options.user
        self.password = record.password
        self.hosts = self._plan.hosts
        self.image = self._plan.image
        self.inventory = self._plan.inventory(self.user)
        self.ssh_config = self._plan.ssh_config(self.user)
        self.key = self._plan.key(self.user)
        self.colleague_inventory = self._plan.inventory(COLLEAGUE) if self.options.colleague else None
        self.colleague_ssh_config = self._plan.ssh_config(COLLEAGUE) if self.options.colleague else None

    @classmethod
    def preview(cls, dir: AnyPath | None = None, hosts: int | None = None, **options: Any) -> "Lab":
        """Check all that `up` checks, and describe the lab without starting it."""
        folder = resolve_folder(dir)
        options["share"] = tuple(os.path.abspath(path) for path in options.get("share", ()))
        options["bin"] = os.path.abspath(options["bin"]) if options.get("bin") else None
        if hosts is None:
            hosts = 3 if options.get("slurm") else 2
        asked = LabOptions(hosts, **options)
        LabPlan(folder, asked).check()
        if reason := why_unavailable(docker=asked.docker, slurm=asked.slurm, podman=asked.podman):
            raise BpfkitError(reason)
        lab_folder.check_usable(folder)
        return cls._running(folder, asked) or cls(folder, lab_folder.LabRecord(asked, password=""))

    @classmethod
    def up(cls, dir: AnyPath | None = None, hosts: int | None = None, **options: Any) -> "Lab":
        """Start a lab, or return the same one if it is up already. `options` are the fields of LabOptions."""
        plan = cls.preview(dir, hosts, **options)._plan
        plan.folder.mkdir(parents=True, exist_ok=True)
        with locked(plan.folder):
            if running := cls._running(plan.folder, plan.options):
                return running
            _remove(plan.folder)
            try:
                return cls(plan.folder, _start(plan))
            except BaseException:
                _remove(plan.folder)
                raise

    @classmethod
    def open(cls, dir: AnyPath | None = None) -> "Lab":
        folder = resolve_folder(dir)
        if lab := cls._running(folder):
            return lab
        raise InputError(f"no lab is up in {folder}; start one with `bpfkit lab up`, or name one with --dir")

    @staticmethod
    def remove(dir: AnyPath | None = None, *, dry_run: bool = False) -> bool:
        """End whatever there is of a lab, whole or half started. Returns whether there was anything."""
        if not sys.platform.startswith("linux"):
            return False
        folder = resolve_folder(dir)
        identity = lab_id(folder)
        found = bool(
            lab_processes.marked(identity) or lab_processes.cgroups(identity) or lab_folder.load(folder)
        )
        if dry_run or not found:
            return found
        if folder.exists():
            with locked(folder):
                _remove(folder)
        else:
            _remove(folder)
        return True

    def summary(self) -> LabSummary:
        return {
            "dir": str(self.dir),
            "inventory": str(self.inventory),
            "ssh_config": str(self.ssh_config),
            "image": self.image,
            "user": self.user,
            "password": self.password or None,
            "colleague_inventory": str(self.colleague_inventory) if self.colleague_inventory else None,
            "hosts": [
                {
                    "name": host.name,
                    "address": host.address,
                    "address6": host.address6,
                    "login_address": host.login_address,
                    "interface": host.interface,
                    "disk": str(host.disk),
                }
                for host in self.hosts
            ],
        }

    def down(self) -> None:
        self.remove(self.dir)

    def host(self, name: str) -> LabHost:
        for host in self._plan.hosts_and_jump:
            if host.name == name:
                return host
        names = ", ".join(host.name for host in self._plan.hosts_and_jump)
        raise InputError(f"the lab has no host {name!r}; it has {names}")

    def cut(self, name: str) -> None:
        """Drop every packet to and from a host. It keeps running."""
        wiring.set_plugged(self._plan, self._namespaces["hub"], self.host(name), False)

    def heal(self, name: str) -> None:
        wiring.set_plugged(self._plan, self._namespaces["hub"], self.host(name), True)

    def run(
        self, name: str, shell_text: str, check: bool = True, *, input: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Run shell text as root in a host. No SSH is involved, so this works while it is cut off."""
        return self._inside(name).run(shell_text, check=check, input=input, path=self._plan.login_path)

    def path(self, name: str, path: AnyPath = "/") -> Path:
        """Give the path at which this machine finds one of a host's own files."""
        inside = Path("/", path)
        if inside.is_relative_to("/run") or inside.is_relative_to("/dev"):
            return self._inside(name).root / inside.relative_to("/")
        for folder in self.options.shared_folders:
            if inside.is_relative_to(folder):
                return self._plan.shared(folder) / inside.relative_to(folder)
        return self.host(name).disk / inside.relative_to("/")

    def docker_host(self, name: str) -> str:
        """Give a value for DOCKER_HOST that reaches a host's engine from this machine."""
        return f"unix://{self.path(name, '/run/docker.sock')}"

    def base_image(self) -> str:
        """Give every host an image with a shell, Python and pip that needs no mounts. Returns its name."""
        if not self.options.docker:
            raise InputError("a lab without Docker has no base image")
        archive = self.dir / "images/base.tar"
        with locked(self.dir):
            if not archive.exists():
                image_archives.write_base_image(archive)
            for host in self.hosts:
                inside = self._inside(host.name)
                if not inside.run(f"docker images --quiet {image_archives.BASE_IMAGE}").stdout:
                    docker_engine.load(
                        host, inside, archive, image_archives.BASE_IMAGE, image_archives.BASE_PATH
                    )
        return image_archives.BASE_IMAGE

    def _inside(self, name: str) -> Namespaces:
        return self._namespaces[self.host(name).name]

    @classmethod
    def _running(cls, folder: Path, asked: LabOptions | None = None) -> "Lab | None":
        """Return the lab that is up in a folder, if any.

        It is an error if that is not the one `asked` for.
        """
        record = lab_folder.load(folder)
        if record is None or not record.pids:
            return None
        lab = cls(folder, record)
        if not all(namespaces.alive for namespaces in lab._namespaces.values()):
            return None
        if asked not in (None, lab.options):
            raise InputError(
                f"a different lab is up in {folder}; run `bpfkit lab down`, or use another --dir"
            )
        return lab


def _start(plan: LabPlan) -> lab_folder.LabRecord:
    record = lab_folder.LabRecord(plan.options, password=secrets.token_hex(6))
    lab_folder.save(plan.folder, record)
    make_folder(plan.folder / "hosts", 0o700)
    access.create_keys(plan)
    if plan.options.shared_folders:
        accounts.create_shared_homes(plan)
    if plan.image:
        _write_images(plan)
    password_hash = accounts.hash_password(plan, record.password)
    hub = wiring.start_hub(plan)
    with ThreadPoolExecutor(_BOOTING_AT_ONCE) as pool:
        hosts = list(pool.map(lambda host: boot(plan, host, hub, password_hash), plan.hosts_and_jump))
    if plan.options.slurm:
        slurm.start(plan, {inside.name: inside for inside in hosts})
    access.publish(plan, hub)
    record = replace(record, pids={namespaces.name: namespaces.pid for namespaces in [hub, *hosts]})
    lab_folder.save(plan.folder, record)
    return record


def _write_images(plan: LabPlan) -> None:
    root_archive = plan.folder / "images/lab.tar"
    image_archives.write_lab_image(root_archive)
    if plan.image_files:
        image_archives.write_saved_image(plan.original(IMAGE_ARCHIVE), root_archive, plan.job_path)
    if plan.options.apptainer:
        apptainer.build_image(plan)


def _remove(folder: Path) -> None:
    lab_processes.end_all(lab_id(folder))
    lab_processes.remove_cgroups(lab_id(folder))
    lab_folder.clear(folder)
