"""Notices that nobody wants the job any more: its start was never confirmed, or its lease has lapsed."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

from bpfkit.job.launch_spec import Spec


class Lapse(NamedTuple):
    reason: str
    why: str


class ControllerWatch:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._started = self._renewed = time.time()
        self._renewal_seen = time.monotonic()
        self._confirmed = False

    def lapse(self) -> Lapse | None:
        spec = self._spec
        self._confirmed = self._confirmed or (spec.control / "confirmed").exists()
        if not self._confirmed and time.time() - self._started > spec.confirm_within_s:
            return Lapse("unconfirmed", f"the start was not confirmed within {spec.confirm_within_s:g} s")
        if spec.lease is not None and self._lease_age_s() > spec.lease["seconds"]:
            return Lapse("lease_lapsed", f"the lease was not renewed for {spec.lease['seconds']:g} s")
        return None

    def _lease_age_s(self) -> float:
        """Measure the time since the last renewal, by both clocks.

        One can be set back, and the other stands still while the host sleeps.
        """
        with contextlib.suppress(OSError):
            renewed = (self._spec.control / "lease").stat().st_mtime
            if renewed != self._renewed:
                self._renewed = renewed
                self._renewal_seen = time.monotonic()
        return max(time.time() - self._renewed, time.monotonic() - self._renewal_seen)
