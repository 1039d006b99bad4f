"""Frames on standard output. A mark starts each one, so that whatever a login shell prints does no harm."""

from __future__ import annotations

import _thread
import io
import json
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpfkit.protocol.frames import Frame

MARK = b"@@bpfkit "

BEAT = b"\n"
_BEAT_EVERY_S = 2

_stream: io.BufferedWriter
_sending = _thread.allocate_lock()


def take_over_stdout() -> None:
    """Keep standard output for frames alone, so that no stray print or warning can land inside one."""
    global _stream
    _stream = open(os.dup(1), "wb")  # noqa: SIM115  (open for as long as the process lives)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


@contextmanager
def beating() -> Iterator[None]:
    """Show signs of life meanwhile, so that a slow operation is not taken for a stuck one.

    A timer does that and no thread, because operations fork.
    """
    signal.signal(signal.SIGALRM, _beat)
    signal.setitimer(signal.ITIMER_REAL, _BEAT_EVERY_S, _BEAT_EVERY_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _beat(*_: object) -> None:
    if _sending.acquire(blocking=False):
        with suppress(OSError):  # the controller has gone, which must not break into a change
            os.write(_stream.fileno(), BEAT)
        _sending.release()


def send(frame: Frame, data: bytes = b"") -> None:
    with _sending:
        _stream.write(MARK + json.dumps(frame).encode() + b"\n" + data)
        _stream.flush()


def send_event(event: Mapping[str, object]) -> None:
    send({"event": event})


def send_data(data: bytes) -> None:
    send({"data": len(data)}, data)
