"""Files that other processes may read at any moment, and the one way to speak in a job's log."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path


def partial(path: Path) -> Path:
    """Name the file under which this process writes `path` until it is whole."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def write_json(path: Path, value: object) -> None:
    draft = partial(path)
    draft.write_text(json.dumps(value) + "\n")
    draft.replace(path)


def say(message: str) -> None:
    # One write, because ranks may share a log.
    sys.stderr.write(f"bpfkit: {message}\n")
    sys.stderr.flush()
