"""Signals as a queue, so that they are handled between two steps of the loop and never inside one."""

from __future__ import annotations

import os
import select
import signal
from typing import Any, Sequence


class Signals:
    def __init__(self, *numbers: int) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def wait(self, seconds: float, also_for: Sequence[Any] = ()) -> Sequence[int]:
        ready, _, _ = select.select([self._reader, *also_for], [], [], seconds)
        return os.read(self._reader, 4096) if self._reader in ready else ()
