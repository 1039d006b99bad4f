"""Apptainer's images: where one lies, how a name is converted to a file, and what tells two apart."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common import image_names, locks
from bpfkit.errors import BadInput
from bpfkit.host.tools import attempt

if TYPE_CHECKING:
    from bpfkit.protocol.admin import ImageIdentity

_PULLS_WITHIN_S = 4 * 3600
# A SIF file begins with a header, which leads to a table of what the file holds.
_HEADER = struct.Struct("<32x10s6x16s32xqq")  # the magic, the build's id, and the table's offset and size
_ENTRY = struct.Struct("<i?196xi380x")  # its type, whether it is in use, and a partition's file system
_WRITABLE_PARTITION = (0x4004, True, 2)  # ext3


def cache_folder() -> str:
    """Keep converted images beside Apptainer's cache, which sites move to where there is room."""
    moved = os.environ.get("APPTAINER_CACHEDIR") or os.environ.get("SINGULARITY_CACHEDIR")
    return os.path.join(os.path.abspath(moved or os.path.expanduser("~/.apptainer")), "bpfkit")


def path_of(image: str) -> str:
    """Find the user's own file or folder, which must be there, or the place of a name's converted file."""
    if image_names.is_path(image):
        return _existing(image)
    source = _source_of(image)
    facts: list[object] = [source, platform.machine()]
    if archive := image_names.split_archive(source):  # one that is saved anew is converted anew
        found = os.stat(archive[1])
        facts += [found.st_size, found.st_mtime_ns]
    label = re.sub(r"[^\w.-]", "_", source.rpartition("/")[2], flags=re.A)[:80]
    return f"{cache_folder()}/{label}-{_digest(facts)[:12]}.sif"


def pull_command(program: str, image: str, file: str) -> list[str]:
    return [program, "--quiet", "pull", file, _source_of(image)]


def convert(program: str, image: str) -> None:
    """Make a name's file, once for all the hosts that share the cache."""
    file = path_of(image)
    os.makedirs(cache_folder(), exist_ok=True)
    draft = f"{file}.{os.urandom(4).hex()}.part"
    with locks.holding(f"{file}.lock", 0o666):
        if os.path.basename(file) in os.listdir(cache_folder()):  # NFS may remember that a stat failed
            return
        try:
            pulled = attempt(pull_command(program, image, draft), timeout_s=_PULLS_WITHIN_S)
            if pulled.code:
                raise BadInput(
                    f"the image {image} could not be pulled ({last_words(pulled.text)})",
                    "check its name; if this host has no way to it, run `apptainer pull` on one that has, "
                    "and name the .sif file",
                )
            with suppress(FileExistsError):  # the first stays, as a job may be running in it
                os.link(draft, file)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def last_words(said: str) -> str:
    """Pick the line in which Apptainer says why it gave up, without its colours and its level."""
    last = re.sub(r"\x1b\[\d*m", "", said).strip().rpartition("\n")[2]
    return re.sub(r"^(FATAL|ERROR) *: *", "", last)


def identify(image: str) -> ImageIdentity | None:
    """Its `id` changes with any change to it. Its `content` is the same for copies on other hosts."""
    path = path_of(image)
    if not os.path.exists(path):
        return None
    files = sorted(_files_in(path)) if os.path.isdir(path) else [("", os.stat(path))]
    sizes = [(name, found.st_size) for name, found in files]
    seal = None if os.path.isdir(path) else _seal(path)
    # No two conversions of a name are alike, so hosts with caches of their own cannot be compared.
    content = (seal or _digest(sizes)) if image_names.is_path(image) else _digest(image)
    return {
        "id": seal or _digest([sizes, [found.st_mtime_ns for _, found in files]]),
        "content": content,
        "architecture": platform.machine(),
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(os.path.getmtime(path))),
        "bytes": sum(size for _, size in sizes),
    }


def _seal(file: str) -> str | None:
    """Digest a SIF's header and table, since reading gigabytes would slow every start.

    They stand for the whole only if the build gave it a random id, and no part of it can be written to.
    """
    with open(file, "rb") as image:
        header = image.read(_HEADER.size).ljust(_HEADER.size)
        magic, build_id, offset, size = _HEADER.unpack(header)
        if magic != b"SIF_MAGIC\0" or not any(build_id) or offset < 0:
            return None
        image.seek(offset)
        table = image.read(min(size, 1 << 20))
    if len(table) % _ENTRY.size or _WRITABLE_PARTITION in _ENTRY.iter_unpack(table):
        return None
    return _digest([header, table])


def _files_in(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    with suppress(PermissionError), os.scandir(folder) as entries:  # closed to the job too
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry.stat(follow_symlinks=False)


def _source_of(image: str) -> str:
    if archive := image_names.split_archive(image):
        return archive[0] + _existing(archive[1])
    return image if image_names.has_scheme(image) else f"docker://{image}"


def _existing(path: str) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    if not os.access(path, os.R_OK):
        fault = "cannot be read" if os.path.exists(path) else "does not exist"
        raise BadInput(
            f"the image {path} {fault} here",
            "check its path, and keep it in a folder that the hosts share or copy it to each",
        )
    return path


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
