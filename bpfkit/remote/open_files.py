"""Keeps the sessions with many hosts within this process's limit on open files."""

import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Two sessions of two files each, and two for starting one or for files in transit.
_FILES_PER_HOST = 6
_FILES_FOR_THE_REST = 64


def allow_open_files(wanted: int) -> int:
    """Raise the limit towards `wanted`, and tell how many of those files may then be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError):  # macOS has a ceiling below its hard limit
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        return raised
    return soft


def hosts_at_once(hosts: int) -> int:
    """Make room for this many hosts' sessions, and tell how many there is room for."""
    allowed = allow_open_files(_FILES_FOR_THE_REST + _FILES_PER_HOST * hosts)
    return max((allowed - _FILES_FOR_THE_REST) // _FILES_PER_HOST, 2)


class Turns:
    """Lets only `at_once` hosts have sessions. Those idle for longest are closed to make room."""

    def __init__(self, at_once: int, close_sessions: Callable[[str], None]) -> None:
        self.at_once = at_once
        self._close_sessions = close_sessions
        self._free = threading.Semaphore(at_once)
        self._lock = threading.Lock()
        self._idle: list[str] = []
        self._busy = 0

    @contextmanager
    def of(self, host: str) -> Iterator[None]:
        with self._free:
            with self._lock:
                if host in self._idle:
                    self._idle.remove(host)
                elif self._busy + len(self._idle) >= self.at_once:
                    self._close_sessions(self._idle.pop(0))
                self._busy += 1
            try:
                yield
            finally:
                with self._lock:
                    self._busy -= 1
                    self._idle.append(host)
