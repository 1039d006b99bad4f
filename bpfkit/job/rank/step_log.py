"""A rank's steps.jsonl, and the count of what its host sends meanwhile."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple


class RecordedStep(NamedTuple):
    """All of a line but its times, which a GPU gives later."""

    step: int
    end: float
    phase: str
    samples: int | None
    traced: bool
    sent_bytes: int | None
    sent_in_pause_bytes: int | None  # between two loops of `steps()`, just before this step


class StepLog:
    def __init__(self, path: Path) -> None:
        self.lost = 0  # steps that could not be written, as on a full disk
        self._path = path
        self._file: BinaryIO | None = None
        self._is_torn = False

    def write(self, step: RecordedStep, ms: float, late_ms: float | None) -> None:
        line = {"step": step.step, "ms": round(ms, 4), "end": round(step.end, 6), "phase": step.phase}
        optional = {
            "traced": step.traced or None,
            "sent_bytes": step.sent_bytes,
            "sent_in_pause_bytes": step.sent_in_pause_bytes,
            "late_ms": late_ms and round(late_ms, 4),
        }
        known = {key: value for key, value in optional.items() if value is not None}
        self._append(json.dumps({**line, "samples": step.samples, **known}).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        data = b"\n" + line if self._is_torn else line  # readers pass over half a line, if it stands alone
        try:
            self._file = self._file or self._path.open("ab", buffering=0)
            self._is_torn = self._file.write(data) < len(data)
            self.lost += self._is_torn
        except OSError:
            self.lost += 1


class SentBytes:
    """The kernel's count of what the host has sent on the job's interface."""

    def __init__(self, interface: str | None) -> None:
        self._counter: int | None = None
        if interface:
            with contextlib.suppress(OSError):  # a container may have no /sys
                self._counter = os.open(f"/sys/class/net/{interface}/statistics/tx_bytes", os.O_RDONLY)
        self._total = self._read()

    def since_last_asked(self) -> int | None:
        before, self._total = self._total, self._read()
        return None if before is None or self._total is None else self._total - before

    def _read(self) -> int | None:
        with contextlib.suppress(OSError):
            return None if self._counter is None else int(os.pread(self._counter, 32, 0))
        return None
