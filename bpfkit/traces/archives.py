"""Unpacks tar and zip archives to a scratch folder, under names of our own, as far as they can be read."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import zstandard

from bpfkit.traces.chunks import CHUNK, GZIP_MAGIC, ZSTD_MAGIC
from bpfkit.traces.readers import HEAD_BYTES, READERS, Head

DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zstandard.ZstdError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,  # An encrypted zip, or one compressed in a way that Python lacks.
)
ZIP_MAGIC = b"PK\x03\x04"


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
    try:
        for number, (name, member) in enumerate(_members(archive)):
            place = PurePosixPath(name.lstrip("/"))
            if place in copies:
                place = place.parent / f"copy{number}" / place.name
            copies[place] = scratch / str(number)
            with copies[place].open("wb") as copy:
                copy.write(member.read(HEAD_BYTES))
                copy.flush()
                if _is_worth_unpacking(copies[place]):
                    shutil.copyfileobj(member, copy, CHUNK // 16)
    except DAMAGED as error:
        notes.append(f"{archive.name}: the archive is damaged ({error}); what follows the damage is lost")
    return copies


def _is_worth_unpacking(path: Path) -> bool:
    """Judge a member by its head. That is too short to decode JSON or compressed data, so those pass."""
    head = Head(path)
    if head.start.startswith((GZIP_MAGIC, ZSTD_MAGIC)) or b"{" in head.start[:64]:
        return True
    return any(reader.recognises(path, head) for reader in READERS)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with archive.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
            with zipfile.ZipFile(file) as zipped:
                yield from ((e.filename, zipped.open(e)) for e in zipped.infolist() if not e.is_dir())
            return
        with _open_tar(file) as tar:
            for entry in tar:
                if entry.isfile() and (member := tar.extractfile(entry)):
                    yield entry.name, member


def _open_tar(file: IO[bytes]) -> tarfile.TarFile:
    file.seek(0)
    is_zstd = file.read(len(ZSTD_MAGIC)) == ZSTD_MAGIC
    file.seek(0)
    if is_zstd:
        file = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    return tarfile.open(fileobj=file, mode="r|*")
