"""Files that other processes may read at any moment, and the one way to speak in a job's log."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import Callable, TypeVar, cast

Bookkeeping = TypeVar("Bookkeeping", bound=Callable[..., None])


def partial(path: Path) -> Path:
    """Name the file under which this process writes `path` until it is whole."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def write_json(path: Path, value: object) -> None:
    draft = partial(path)
    draft.write_text(json.dumps(value) + "\n")
    draft.replace(path)


def say(message: str) -> None:
    # One write, because ranks may share a log.
    with contextlib.suppress(OSError, ValueError):  # a full disk, or a script that has closed the stream
        sys.stderr.write(f"bpfkit: {message}\n")
        sys.stderr.flush()


def harmless(bookkeeping: Bookkeeping) -> Bookkeeping:
    """Keep a function's failures out of the user's script. Only its first one is told of."""
    has_failed = False

    @functools.wraps(bookkeeping)
    def guarded(*args: object, **kwargs: object) -> None:
        nonlocal has_failed
        try:
            bookkeeping(*args, **kwargs)
        except Exception as error:
            if not has_failed:
                has_failed = True
                say(f"the job goes on, but its record may have a gap: {error!r}")

    return cast(Bookkeeping, guarded)
