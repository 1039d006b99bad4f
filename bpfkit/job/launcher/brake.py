"""Keeps this host's part of the job stopped for a share of the time, and measures how long it really was."""

from __future__ import annotations

import math
import signal
import time

from bpfkit.job.launcher.children import Children, are_stopped

_TURN_S = 0.02
_LOOK_AGAIN_S = 0.002
_STOPS_WITHIN_S = 1.0
_SURVEY_EVERY_S = 0.1
_SURVEY_REST_FACTOR = 20  # a host may have thousands of processes
_MOST_OWED_S = 0.5


class Brake:
    """A stop counts only once the processes have been seen stopped. Each turn makes up for the last one."""

    def __init__(self, children: Children) -> None:
        self.processes = 0  # that the latest stop was seen to hold
        self._children = children
        self._share = 1.0
        self._counted_s = 0.0
        self._stopped_at: float | None = None
        self._is_confirmed = False
        self._owed_s = 0.0  # of being stopped
        self._reckoned_at = self._survey_at = time.monotonic()

    @property
    def stopped_s(self) -> float:
        if self._stopped_at is None or not self._is_confirmed:
            return self._counted_s
        return self._counted_s + time.monotonic() - self._stopped_at

    def set(self, running_share: float) -> None:
        if running_share == self._share:
            return
        self._share, self._reckoned_at, self.processes = running_share, time.monotonic(), 0
        self._owed_s = self._swing_s
        if running_share == 1:
            self._let_go()
        elif self._stopped_at is None:
            self._survey_at = 0.0
            self._stop()

    def tend(self) -> float:
        """Stop the job or let it go on, if it is time. Returns how long nothing more is to be done."""
        if self._share == 1:
            return math.inf
        # Looking takes time in which the job stands still, so the account is made up afterwards.
        if self._is_taking_hold():
            return _LOOK_AGAIN_S
        now = time.monotonic()
        passed_s, self._reckoned_at = now - self._reckoned_at, now
        owed_s = self._owed_s + passed_s * ((self._stopped_at is None) - self._share)
        self._owed_s = max(-_MOST_OWED_S, min(owed_s, _MOST_OWED_S))
        if self._stopped_at is None:
            if self._owed_s >= self._swing_s:
                self._stop()
        elif self._share and self._owed_s <= -self._swing_s:
            self._let_go()
        if self._stopped_at is None:
            return (self._swing_s - self._owed_s) / (1 - self._share)
        return (self._owed_s + self._swing_s) / self._share if self._share else _TURN_S

    @property
    def _swing_s(self) -> float:
        return _TURN_S * self._share * (1 - self._share) / 2

    def _stop(self) -> None:
        self._stopped_at, self._is_confirmed = time.monotonic(), False
        self._children.signal_known(signal.SIGSTOP)

    def _is_taking_hold(self) -> bool:
        """Tell whether a stop has yet to be seen, and is still worth waiting for."""
        if self._stopped_at is None:
            return False
        began = time.monotonic()
        if began >= self._survey_at:  # for the groups that have appeared since
            self._children.signal_all(signal.SIGSTOP)
            self._survey_at = began + max(_SURVEY_EVERY_S, _SURVEY_REST_FACTOR * (time.monotonic() - began))
        if not (self._is_confirmed and self.processes) and are_stopped(self._children.pids):
            self._is_confirmed, self.processes = True, len(self._children.pids)
        return not self._is_confirmed and began < self._stopped_at + _STOPS_WITHIN_S

    def _let_go(self) -> None:
        self._counted_s, self._stopped_at = self.stopped_s, None
        self._children.signal_known(signal.SIGCONT)
