"""When this process began, and how far the processes before it got as the same rank."""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path

_TAIL_BYTES = 8192
_IMPORTED_AT = time.time()


def birth() -> float:
    """Tell when this process started. Where Linux does not say, that is when it loaded bpfkit."""
    with contextlib.suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
        # It is rounded down, and must not come before the end of the life before.
        started_s = (ticks + 1) / os.sysconf("SC_CLK_TCK")
        return min(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + started_s, _IMPORTED_AT)
    return _IMPORTED_AT


def last_count(stem: Path) -> int:
    with contextlib.suppress(OSError), stem.with_suffix(".steps.jsonl").open("rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES))
        for line in reversed(log.read().splitlines()):
            with contextlib.suppress(ValueError):
                return int(json.loads(line)["step"])
    return 0
