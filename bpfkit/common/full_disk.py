"""Waits out a disk that is full for a moment, as shared ones often are."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import TypeVar

Written = TypeVar("Written")

PATIENCE_S = 20
_refused_since: float | None = None  # shared, so that a disk that stays full is waited for only once


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def when_there_is_room(write: Callable[[], Written]) -> Written:
    """Repeat a write for as long as a full disk refuses it, up to the patience. It must be safe to repeat."""
    global _refused_since
    since = None
    while True:
        try:
            written = write()
        except OSError as error:
            if not is_full(error):
                raise
            _refused_since = since = since or _refused_since or time.monotonic()
            if time.monotonic() > since + PATIENCE_S:
                raise
            time.sleep(0.1)
        else:
            _refused_since = None
            return written
