"""Keeps quick work from crowding out the one slow start that everything waits for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_EVERYBODY = 1 << 16


class Gate:
    """Lets `width` threads through at a time, until it is lifted."""

    def __init__(self, width: int, quick_s: float) -> None:
        self._turns, self._quick_s = threading.Semaphore(width), quick_s

    def lift(self) -> None:
        self._turns.release(_EVERYBODY)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A turn that is not quick waits for a network, not a core, so it lifts the gate."""
        with self._turns:
            when_slow = threading.Timer(self._quick_s, self.lift)
            when_slow.start()
            try:
                yield
            finally:
                when_slow.cancel()
