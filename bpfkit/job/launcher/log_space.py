"""Keeps room on the disk ahead of a log's end. On a disk that is full for a moment, `print` would raise."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

from bpfkit.job.writing import take_up_room

_AHEAD_BYTES = 4 << 20
_BALLAST_BYTES = 256 << 10
_KEEP_SIZE = 1


@contextlib.contextmanager
def room_for_the_end(folder: Path) -> Iterator[None]:
    """Wait for room on the disk, and keep some, so that even a job that fills it has its end on record."""
    ballast = folder / "ballast"
    take_up_room(ballast, _BALLAST_BYTES)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            ballast.unlink()


def reserve(log: Path) -> None:
    """Where the system or the disk cannot do it, a job runs as it would with any other log."""
    with contextlib.suppress(ImportError, OSError, AttributeError), log.open("ab") as file:
        import ctypes

        span = ctypes.c_int64(file.tell()), ctypes.c_int64(_AHEAD_BYTES)
        ctypes.CDLL(None).fallocate(file.fileno(), _KEEP_SIZE, *span)


def release(log: Path) -> None:
    with contextlib.suppress(OSError):
        os.truncate(log, log.stat().st_size)
