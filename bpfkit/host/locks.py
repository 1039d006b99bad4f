"""A lock on a file that is not waited for without end."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bpfkit.errors import Problem
from bpfkit.host.waking import wake_copies

WITHIN_S = 240  # longer than a change takes with a cold GPU driver
_POLL_S = 0.02
_WAKE_EVERY_S = 5


@contextmanager
def holding(path: str) -> Iterator[None]:
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _acquire(lock, path)
        yield
    finally:
        os.close(lock)


def _acquire(lock: int, path: str) -> None:
    began = woken_at = time.monotonic()
    while time.monotonic() < began + WITHIN_S:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.monotonic() > woken_at + _WAKE_EVERY_S:
            wake_copies()
            woken_at = time.monotonic()
        time.sleep(_POLL_S)
    raise Problem(
        f"another process of bpfkit has held {path} for {WITHIN_S:g} s", f"see `sudo fuser -v {path}`"
    )
