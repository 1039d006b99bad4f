"""Waits for a service that is away for a while, such as a cluster's scheduler during a restart.

The wait is at the call that failed, so that the code above sees a slow answer and no failure. The patience is
that of the whole process, because one outage holds up all of its threads.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from bpfkit.common.format import format_duration
from bpfkit.errors import BpfkitError, Problem

T = TypeVar("T")

USUAL_PATIENCE_S = 1800
_PAUSE_S = 2


class Away(Problem):
    """A service does not answer, and the call that found this can safely be repeated."""


class OutOfPatience(BpfkitError):
    """It is no `Problem`, so that it ends the command and is not held against a host or a run."""


class _Waiter:
    def __init__(self) -> None:
        self.patience_s = 0.0
        self.is_interrupted = threading.Event()
        self._away_since: float | None = None
        self._changing = threading.Lock()

    def pause(self, away: Away) -> None:
        with self._changing:
            if self._away_since is None:
                self._away_since = time.monotonic()
                if self.patience_s:
                    _say(f"{away}; waiting up to {format_duration(self.patience_s)} for it")
            left_s = self._away_since + self.patience_s - time.monotonic()
        if left_s <= 0:
            waited = f"; gave up after {format_duration(self.patience_s)}" if self.patience_s else ""
            raise OutOfPatience(f"{away}{waited}. Try again when it is back") from None
        self.is_interrupted.wait(min(_PAUSE_S, left_s))

    def reset(self) -> None:
        self._away_since = None


_waiter = _Waiter()
_is_riding = ContextVar("is_riding", default=False)


def ride_out(call: Callable[[], T]) -> T:
    """Repeat a call for as long as it raises `Away` and the patience lasts."""
    # A call that finds out why another has failed does not end the outage by succeeding.
    is_nested = _is_riding.get()
    token = _is_riding.set(True)
    try:
        while not _waiter.is_interrupted.is_set():
            try:
                answer = call()
            except Away as away:
                _waiter.pause(away)
            else:
                if not is_nested:
                    _waiter.reset()
                return answer
        raise Problem("the wait was interrupted")
    finally:
        _is_riding.reset(token)


def patience_s() -> float:
    return _waiter.patience_s


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Wait so long for each outage in this block. Outside one, nothing is waited for."""
    before, _waiter.patience_s = _waiter.patience_s, seconds
    _waiter.reset()
    try:
        yield
    finally:
        _waiter.patience_s = before


@contextmanager
def interrupted() -> Iterator[None]:
    """End the waits of other threads, which Ctrl-C does not reach."""
    _waiter.is_interrupted.set()
    try:
        yield
    finally:
        _waiter.is_interrupted.clear()


def _say(text: str) -> None:
    import logging

    logging.getLogger(__name__).warning(text)  # to standard error, unless the program has set logging up
