"""The almost empty root folder that hosts and images start from. Programs come from the machine's /usr."""

import os
import shutil
from pathlib import Path

from bpfkit.storage import replacing

_FOLDERS = {
    0o755: ["dev", "etc", "home", "proc", "root", "run", "sys", "usr", "var", "var/lib", "var/log"],
    0o1777: ["tmp", "var/tmp"],
}
# What programs in /usr need from /etc. Nothing here is secret or names the machine.
_FROM_ETC = [
    "debian_version",
    "ethertypes",
    "iproute2",
    "ld.so.cache",
    "libibverbs.d",
    "localtime",
    "openmpi",
    "os-release",
    "protocols",
    "services",
]
_NAME_SERVICES = "".join(
    f"{database}: files\n" for database in ["passwd", "group", "shadow", "hosts", "protocols", "services"]
)


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """Write a file whole, with this mode whatever the umask."""
    make_folder(path.parent)
    with replacing(path) as draft:
        draft.touch(mode)
        draft.chmod(mode)
        draft.write_text(text, encoding="utf-8")


def make_folder(path: Path, mode: int = 0o755) -> None:
    """Make a folder and its parents, with their modes whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(mode)


def create(root: Path) -> None:
    for mode, names in _FOLDERS.items():
        for name in names:
            make_folder(root / name, mode)
    for name in ["bin", "lib", "lib64"]:
        if os.path.islink(f"/{name}"):
            (root / name).symlink_to(os.readlink(f"/{name}"))
    (root / "var/run").symlink_to("../run")
    for name in _FROM_ETC:
        source = Path("/etc", name)
        if source.is_dir():
            shutil.copytree(source, root / "etc" / name, ignore_dangling_symlinks=True)
        elif source.exists():
            shutil.copy(source, root / "etc" / name)
    write(root / "etc/nsswitch.conf", _NAME_SERVICES)
