"""Has the scheduler wake a process on time, also while its core is busy, and tells when it did not."""

from __future__ import annotations

import os
import struct
from contextlib import suppress

_REAL_TIME_PRIORITY = 10
_SHORTEST_SLICE_NS = 100_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "ppc64le": 355}  # glibc wraps it only from 2.41


def make_punctual() -> None:
    """Take a real-time priority, or without root the next best. The process may still be late."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_REAL_TIME_PRIORITY))
    except OSError:
        with suppress(OSError), open("/proc/self/timerslack_ns", "w") as slack:
            slack.write("1")
        with suppress(ImportError, KeyError):
            _shorten_slice()


def _shorten_slice() -> None:
    """From Linux 6.12, a process with a shorter slice interrupts others when it wakes."""
    import ctypes

    # A struct sched_attr: size, policy, flags, nice, priority, runtime, deadline and period.
    attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, _SHORTEST_SLICE_NS, 0, 0)
    ctypes.CDLL(None).syscall(_SCHED_SETATTR[os.uname().machine], 0, attributes, 0)


class CoreWaits:
    """The kernel's count of how long this process has waited for a core. It is zero if there is none."""

    def __init__(self) -> None:
        self._file: int | None = None
        with suppress(OSError):
            self._file = os.open("/proc/self/schedstat", os.O_RDONLY)

    def total_s(self) -> float:
        return 0 if self._file is None else int(os.pread(self._file, 64, 0).split()[1]) / 1e9
