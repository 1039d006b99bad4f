"""Locks, files that are whole or absent, and tables whose text stays text in a spreadsheet."""

import csv
import glob
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from bpfkit.common import locks
from bpfkit.common.full_disk import when_there_is_room

Row = Mapping[str, object] | Sequence[object]

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class LockHeld(Exception):
    """Another process holds a lock that the caller would not wait for."""

    def __init__(self, holder: str) -> None:
        super().__init__(holder)
        self.holder = holder


@contextmanager
def locked(path: Path, *, wait: bool = True, holder: str | None = None, mode: int = 0o666) -> Iterator[None]:
    """Hold the lock on a file or a folder, until the block or the process ends.

    A missing file is created with `mode`. `holder` replaces the file's contents, so that a process that
    does not `wait` learns from `LockHeld` who is in its way. Without `holder` the contents are left alone.
    """

    def while_held() -> None:
        if not wait:
            raise LockHeld("" if path.is_dir() else path.read_text(errors="replace"))

    with locks.holding(str(path), mode, while_held) as handle:
        if holder is not None:
            os.ftruncate(handle, 0)
            when_there_is_room(lambda: os.write(handle, holder.encode()))
            os.fsync(handle)  # so that other machines can read it
        yield


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a new name to write a file under. That draft replaces `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def drafts_of(path: Path) -> list[Path]:
    """Find the drafts that were left by processes killed while `replacing` this file."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.*.part"))


def write_atomically(path: Path, data: str | bytes) -> None:
    """Write a file so that it is whole or as it was, even after a power cut."""

    def write() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())

    try:
        when_there_is_room(write)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """Make a CSV. A row is a mapping by column name, or its cells in order. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (columns, *rows):
        cells = [row.get(column) for column in columns] if isinstance(row, Mapping) else row
        writer.writerow(map(csv_cell, cells))
    return text.getvalue()


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    write_atomically(path, csv_text(columns, rows))


def csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA):
        return f"'{value}"
    return value
