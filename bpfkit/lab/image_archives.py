"""Images that need no registry, as archives for container engines."""

import hashlib
import importlib.util
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bpfkit.errors import BpfkitError
from bpfkit.lab import accounts, skeleton
from bpfkit.lab.lab_plan import IMAGE, SYSTEM_PATH
from bpfkit.lab.skeleton import make_folder, write
from bpfkit.storage import replacing

BASE_IMAGE = "bpfkit-lab-base:latest"
BASE_PATH = f"{sys.base_prefix}/bin:{SYSTEM_PATH}"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # where images differ from the kernel in a name
_BASE_TOOLS = """
    awk basename bash cat chmod chown cp cut date dirname echo env false find grep gzip head hostname id ln ls
    mkdir mktemp mv printenv readlink rm sed sh sleep sort tail tar tee test touch tr true uname wc which
"""
_NOT_IN_BASE = (
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "config-*",
    "*.opt-?.pyc",
    "EXTERNALLY-*",
)


def write_lab_image(archive: Path) -> None:
    """Write an almost empty image, which works once the machine's /usr and Python are mounted into it."""
    with _image(archive) as root:
        shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)


def write_saved_image(archive: Path, root_archive: Path, path: str) -> None:
    """Wrap a root folder's archive as the lab's image, in the format of `docker save`."""
    layer = root_archive.read_bytes()
    config = {
        "os": "linux",
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Env": [f"PATH={path}", "LANG=C.UTF-8"], "Cmd": ["/bin/sh"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [f"localhost/{IMAGE}"], "Layers": ["layer.tar"]}]
    members = {
        "manifest.json": json.dumps(manifest).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer,
    }
    with tarfile.open(archive, "w") as saved:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            saved.addfile(member, io.BytesIO(content))
    archive.chmod(0o644)


def write_base_image(archive: Path) -> None:
    """Write an image with a shell, everyday tools, Python and pip.

    It needs no mounts, as a build has none.
    """
    with _image(archive) as root:
        tools = {name: shutil.which(name, path=SYSTEM_PATH) for name in _BASE_TOOLS.split()}
        programs = {name: Path(source) for name, source in tools.items() if source}
        for name, source in programs.items():
            _copy(source, root / "usr/bin" / name)
        for library in _libraries([*programs.values(), *_copy_python(root)]):
            _copy(library, root / library.parent.resolve().relative_to("/") / library.name)
            # The loader looks under the name that ldd gave, which may lead through a link.
            if not library.is_relative_to("/lib") and not library.is_relative_to("/lib64"):
                _copy(library, root / library.relative_to("/"))


@contextmanager
def _image(archive: Path) -> Iterator[Path]:
    """Yield a root folder to fill, and pack it afterwards."""
    make_folder(archive.parent, 0o700)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        root = Path(scratch, "root")
        skeleton.create(root)
        make_folder(root / "sbin")  # Docker mounts its init here, so it cannot be a link into /usr.
        make_folder(root / "run/sshd")
        write(root / "etc/passwd", accounts.SYSTEM_PASSWD)
        write(root / "etc/group", accounts.SYSTEM_GROUP)
        yield root
        with replacing(archive) as draft:
            subprocess.run(["tar", "-C", root, "--owner=0", "--group=0", "-cf", draft, "."], check=True)


def _copy(source: Path, target: Path) -> None:
    make_folder(target.parent)
    shutil.copy(source, target)


def _copy_python(root: Path) -> list[Path]:
    """Copy this interpreter with no package but pip. Returns the files of it that load libraries."""
    interpreter = Path(sys.executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))
    scripts = Path(sys.base_prefix, "bin")
    _copy(interpreter, root / scripts.relative_to("/") / "python3")
    (root / scripts.relative_to("/") / "python").symlink_to("python3")
    make_folder(root / stdlib.parent.relative_to("/"))
    shutil.copytree(stdlib, root / stdlib.relative_to("/"), ignore=shutil.ignore_patterns(*_NOT_IN_BASE))

    ask = [str(interpreter), "-Ic", "import site; print(site.getsitepackages()[0])"]
    packages = root / Path(subprocess.check_output(ask, text=True).strip()).relative_to("/")
    make_folder(packages)
    _copy_pip(packages)
    for name in ["pip", "pip3"]:
        write(root / scripts.relative_to("/") / name, '#!/bin/sh\nexec python3 -m pip "$@"\n', 0o755)
    return [interpreter, *stdlib.glob("lib-dynload/*.so")]


def _copy_pip(packages: Path) -> None:
    installed = importlib.util.find_spec("pip")
    wheels = sorted(Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"))
    if installed and installed.origin:
        shutil.copytree(Path(installed.origin).parent, packages / "pip")
    elif wheels:
        shutil.unpack_archive(wheels[-1], packages, "zip")
    else:
        raise BpfkitError(f"the base image copies pip from {sys.executable}, which has none; install it")


def _libraries(programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {Path(os.path.normpath(path)) for path in re.findall(r"(?m)(?:=> |^\t)(/.*) \(0x", listing)}
