"""The cores that a job may use."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import Sequence

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def usable_count() -> int:
    """Count the cores that this process may use, within its cgroup's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return min(count, math.ceil(quota / period))
    return count


def bind(cpus: Sequence[int]) -> None:
    """Keep this process on those of `cpus` that it is allowed. Its memory then comes from their node."""
    if cpus and hasattr(os, "sched_setaffinity"):
        allowed = os.sched_getaffinity(0).intersection(cpus)
        if allowed:
            os.sched_setaffinity(0, allowed)


def lower_priority() -> None:
    os.setpriority(os.PRIO_PROCESS, 0, 19)
