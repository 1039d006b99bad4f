"""Frames on standard output. A mark starts each one, so that whatever a login shell prints does no harm."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpfkit.protocol.frames import Frame

MARK = b"@@bpfkit "

_stream: io.BufferedWriter


def take_over_stdout() -> None:
    """Keep standard output for frames alone, so that no stray print or warning can land inside one."""
    global _stream
    _stream = open(os.dup(1), "wb")  # noqa: SIM115  (open for as long as the process lives)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def send(frame: Frame, data: bytes = b"") -> None:
    _stream.write(MARK + json.dumps(frame).encode() + b"\n" + data)
    _stream.flush()


def send_event(event: Mapping[str, object]) -> None:
    send({"event": event})


def send_data(data: bytes) -> None:
    send({"data": len(data)}, data)
