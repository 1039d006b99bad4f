"""Receives a run's files. None appears before its checksum has held, and none lands outside the folder."""

import fnmatch
import itertools
import os
import shutil
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path, PurePosixPath

from bpfkit.errors import Problem
from bpfkit.host.archive import MTIME_NS
from bpfkit.protocol.files import Fetched, FileListing, ListedFile

_PIECE_BYTES = 1 << 20
_BATCH_BYTES = 64 << 20  # the most that a cut link can cost, besides the file under way
_DRAFT = ".collecting"


def missing_files(
    folder: Path, files: Sequence[ListedFile], include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> list[ListedFile]:
    """Pick the files that the patterns select, and that `folder` lacks as they are now."""
    return [file for file in files if is_selected(file[0], include, exclude) and _is_missing(folder, file)]


def amount_of(files: Sequence[ListedFile]) -> Fetched:
    return {"files": len(files), "bytes": sum(size for _, size, _ in files)}


def is_selected(name: str, include: Sequence[str], exclude: Sequence[str]) -> bool:
    """Match a file against patterns. One names the file's path, its own name, or a folder that it is in."""
    path = PurePosixPath(name)
    spellings = [*path.parts, name, *(str(parent) for parent in path.parents if parent.name)]

    def matches(patterns: Sequence[str]) -> bool:
        return any(fnmatch.filter(spellings, pattern.rstrip("/")) for pattern in patterns)

    return (not include or matches(include)) and not matches(exclude)


def _is_missing(folder: Path, listed: ListedFile) -> bool:
    name, size, mtime_ns = listed
    try:
        found = _inside(folder, name).stat()
    except (FileNotFoundError, NotADirectoryError):
        return True
    return bool(found.st_size != size or abs(found.st_mtime_ns - mtime_ns) > 1000)


def batches(files: Sequence[ListedFile]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for name, size, _ in sorted(files, key=lambda listed: listed[1]):
        if batch and total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(name)
        total += size
    if batch:
        yield batch


def unpack(
    stream: BufferedIOBase, folder: Path, advance: Callable[[int], object] = lambda count: None
) -> None:
    """Write a tar stream's files. `stream` decompresses, and raises at its end if the checksum is wrong."""
    drafts: dict[str, Path] = {}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                if not member.isreg():
                    raise Problem(f"refused {member.name!r} in the archive: it is not a plain file")
                _inside(folder, member.name)
                drafts[member.name] = folder / f"{_DRAFT}.{os.getpid()}.{len(drafts)}"
                _receive(stream, member, drafts[member.name], advance)
        while stream.read(_PIECE_BYTES):
            pass
        for name, draft in drafts.items():
            _put_in_place(draft, _inside(folder, name))
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def take_directly(
    listing: FileListing, files: Sequence[ListedFile], folder: Path, advance: Callable[[int], object]
) -> list[ListedFile]:
    """Take files from a folder that we share with their host. Returns those that do not show here yet.

    Files that are finished are linked, and so take no more room.
    """
    left = []
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{_DRAFT}.{os.getpid()}.0"
    for name, size, mtime_ns in files:
        source = Path(listing["folder"], name)
        if not source.is_file() or source.stat().st_size < size:
            left.append((name, size, mtime_ns))
            continue
        try:
            if not listing["may_change"]:
                with suppress(OSError):  # it is on another file system
                    draft.hardlink_to(source)
            if not draft.exists():
                shutil.copy2(source, draft)
            _put_in_place(draft, _inside(folder, name))
        finally:
            draft.unlink(missing_ok=True)
        advance(size)
    return left


def drop_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of a collect that was killed."""
    for draft in folder.glob(f"{_DRAFT}.*.*"):
        try:
            os.kill(int(draft.name.split(".")[2]), 0)
        except ProcessLookupError:
            draft.unlink(missing_ok=True)
        except (PermissionError, ValueError):
            continue


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if ".." in PurePosixPath(name).parts or folder.resolve() not in path.resolve().parents:
        raise Problem(f"refused {name!r}: it would land outside {folder}")
    return path


def _receive(
    stream: BufferedIOBase, member: tarfile.TarInfo, draft: Path, advance: Callable[[int], object]
) -> None:
    with draft.open("wb") as file:
        left = member.size
        buffer = memoryview(bytearray(min(left, _PIECE_BYTES)))
        while left:
            count = stream.readinto(buffer[:left])
            if not count:
                raise Problem(f"the stream ended in the middle of {member.name}")
            left -= file.write(buffer[:count])
            advance(count)
    if member.mode & 0o100:
        draft.chmod(draft.stat().st_mode | 0o100)
    mtime_ns = int(member.pax_headers.get(MTIME_NS, member.mtime * 10**9))
    os.utime(draft, ns=(mtime_ns, mtime_ns))


def _put_in_place(draft: Path, path: Path) -> None:
    """Give a draft its name. A log that has grown is replaced, and any other earlier version is kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not _continues(draft, path):
        names = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
        path.rename(next(name for name in names if not name.exists()))
    draft.replace(path)


def _continues(new: Path, old: Path) -> bool:
    if not old.is_file():
        return False
    with new.open("rb") as longer, old.open("rb") as shorter:
        return all(
            longer.read(len(piece)) == piece for piece in iter(lambda: shorter.read(_PIECE_BYTES), b"")
        )
