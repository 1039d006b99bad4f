"""A lock on a file that is not waited for without end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.common import locks
from bpfkit.errors import Problem
from bpfkit.host.waking import wake_copies

WITHIN_S = 240  # longer than a change takes with a cold GPU driver
_WAKE_EVERY_S = 5


@contextmanager
def holding(path: str) -> Iterator[None]:
    began = woken_at = time.monotonic()

    def while_held() -> None:
        nonlocal woken_at
        if time.monotonic() > began + WITHIN_S:
            raise Problem(
                f"another process of bpfkit has held {path} for {WITHIN_S:g} s", f"see `sudo fuser -v {path}`"
            )
        if time.monotonic() > woken_at + _WAKE_EVERY_S:
            wake_copies()
            woken_at = time.monotonic()

    with locks.holding(path, 0o600, while_held):
        yield
