"""Files that other processes may read at any moment, and the one way to speak in a job's log."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Callable, TypeVar, cast

Bookkeeping = TypeVar("Bookkeeping", bound=Callable[..., None])

_PATIENCE_WITH_A_FULL_DISK_S = 20
_ROOM_BYTES = 64 << 10
_refused_since: float | None = None  # shared, so that a disk that stays full is waited for only once


def partial(path: Path) -> Path:
    """Name the file under which this process writes `path` until it is whole."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def write_json(path: Path, value: object) -> None:
    draft = partial(path)
    draft.write_text(json.dumps(value) + "\n")
    draft.replace(path)


def take_up_room(path: Path, size: int) -> None:
    """Write a file that only fills space. While the disk is full, wait for a while, and then give up."""
    global _refused_since
    while True:
        try:
            path.write_bytes(os.urandom(size))  # which no file system can compress
        except OSError as error:
            _refused_since = _refused_since or time.monotonic()
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not is_full or time.monotonic() > _refused_since + _PATIENCE_WITH_A_FULL_DISK_S:
                return
            time.sleep(0.1)
        else:
            _refused_since = None
            return


def wait_for_room(path: Path) -> None:
    """Wait out a disk that is full for a moment, before a write to `path` that gets no second try."""
    probe = partial(path)
    take_up_room(probe, _ROOM_BYTES)
    with contextlib.suppress(OSError):
        probe.unlink()


def say(message: str) -> None:
    # One write, because ranks may share a log.
    with contextlib.suppress(OSError, ValueError):  # a full disk, or a script that has closed the stream
        sys.stderr.write(f"bpfkit: {message}\n")
        sys.stderr.flush()


def harmless(bookkeeping: Bookkeeping) -> Bookkeeping:
    """Keep a function's failures out of the user's script. Only its first one is told of."""
    has_failed = False

    @functools.wraps(bookkeeping)
    def guarded(*args: object, **kwargs: object) -> None:
        nonlocal has_failed
        try:
            bookkeeping(*args, **kwargs)
        except Exception as error:
            if not has_failed:
                has_failed = True
                say(f"the job goes on, but its record may have a gap: {error!r}")

    return cast(Bookkeeping, guarded)
