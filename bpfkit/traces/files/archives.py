"""Unpacks tar and zip archives to a scratch folder, under names of our own, as far as they can be read."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import zstandard

from bpfkit.errors import BpfkitError, InputError
from bpfkit.traces.decoding.chunks import CHUNK, GZIP_MAGIC, ZSTD_MAGIC
from bpfkit.traces.decoding.inflation import Allowance, TooInflated
from bpfkit.traces.readers import HEAD_BYTES, READERS, Head

DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zstandard.ZstdError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,  # How gzip and bzip2 say it.
    RuntimeError,  # An encrypted zip, or one compressed in a way that Python lacks.
)
ZIP_MAGIC = b"PK\x03\x04"
# What is passed over costs only time, and a checkpoint of zeros or a log of one warning packs very well.
_FREE_BYTES_PASSED_OVER = 16 << 30


class _Member(NamedTuple):
    name: str
    size: int
    data: IO[bytes]


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
            return True
        try:
            with _open_tar(file) as tar:
                return tar.next() is not None
        except DAMAGED:
            return False


def unpack(archive: Path, scratch: Path, notes: list[str]) -> dict[PurePosixPath, Path]:
    """Copy the members out, and map each one's name to its copy.

    Of a member that cannot be a trace, such as a checkpoint, only the head is copied.
    """
    copies: dict[PurePosixPath, Path] = {}
    for_copies, for_all = Allowance(archive), Allowance(archive, _FREE_BYTES_PASSED_OVER)
    try:
        for number, member in enumerate(_members(archive)):
            for_all.spend(member.size)
            place = PurePosixPath(member.name.lstrip("/"))
            if place in copies:
                place = place.parent / f"copy{number}" / place.name
            copies[place] = scratch / str(number)
            _copy(member, copies[place], for_copies)
    except TooInflated as error:
        raise InputError(f"{archive}: {error}") from None
    except DAMAGED as error:
        notes.append(f"{archive.name}: the archive is damaged ({error}); what follows the damage is lost")
    return copies


def _copy(member: _Member, path: Path, allowance: Allowance) -> None:
    allowance.spend(HEAD_BYTES)  # Also for an empty member, since there may be millions.
    _append(path, b"")  # The copy must exist even if the head cannot be read.
    _append(path, member.data.read(HEAD_BYTES))
    if _is_worth_unpacking(path):
        allowance.spend(member.size)
        while piece := member.data.read(CHUNK // 16):  # Small, as a read that meets damage loses all it had.
            _append(path, piece)


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:  # This is no damage of the archive's.
        raise BpfkitError(
            f"cannot unpack into {path.parent}: {error.strerror}; set TMPDIR to a folder with more room"
        ) from None


def _is_worth_unpacking(path: Path) -> bool:
    """Judge a member by its head. That is too short to decode JSON or compressed data, so those pass."""
    head = Head(path)
    if head.start.startswith((GZIP_MAGIC, ZSTD_MAGIC)) or b"{" in head.start[:64]:
        return True
    return any(reader.recognises(path, head) for reader in READERS)


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
            with zipfile.ZipFile(file) as zipped:
                files = (entry for entry in zipped.infolist() if not entry.is_dir())
                yield from (_Member(one.filename, one.file_size, zipped.open(one)) for one in files)
            return
        with _open_tar(file) as tar:
            for entry in tar:
                if entry.isfile() and (member := tar.extractfile(entry)):
                    yield _Member(entry.name, entry.size, member)


def _open_tar(file: IO[bytes]) -> tarfile.TarFile:
    file.seek(0)
    is_zstd = file.read(len(ZSTD_MAGIC)) == ZSTD_MAGIC
    file.seek(0)
    if is_zstd:
        file = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    # As a stream, tarfile would inflate each block of bzip2 or xz whole, in memory.
    return tarfile.open(fileobj=file, mode="r|" if is_zstd else "r:*")
