"""Reads the traces and logs that `sim` replays."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bpfkit.common.spelling import suggestion
from bpfkit.config.text import no_such_file
from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace
from bpfkit.sched.readers.jobs_csv import ReadOptions, read_csv, read_synergy
from bpfkit.sched.readers.philly import read_philly, read_philly_as_synergy
from bpfkit.sched.readers.queue_db import read_history
from bpfkit.sched.readers.sacct import read_sacct, read_sacct_json

__all__ = ["READERS", "ReadOptions", "read_trace"]


class JobReader(NamedTuple):
    """One format.

    `signature` is a pattern that the start of such a file matches, or None if it must be named.
    """

    signature: bytes | None
    read: Callable[[Path, ReadOptions], JobTrace]


# The first whose signature matches reads the file.
READERS = {
    "queue": JobReader(rb"SQLite format 3", read_history),
    "philly": JobReader(rb"\s*\[\s*[{\]]", read_philly),
    "philly-synergy": JobReader(None, read_philly_as_synergy),
    "sacct-json": JobReader(rb"\s*\{", read_sacct_json),
    "sacct": JobReader(
        rb"(?is)(?!.*arrival)(?=.*\bJobID(Raw)?\b)(?=.*\b(Submit|Elapsed|State)\b)", read_sacct
    ),
    "synergy": JobReader(rb'\s*"?\d+"?\s*[,;\t]', read_synergy),
    "csv": JobReader(rb"", read_csv),
}


def read_trace(path: Path, options: ReadOptions, format: str | None = None) -> JobTrace:
    """Read a file's jobs, in order of arrival. Without `format`, its first bytes decide how."""
    if format is not None and format not in READERS:
        raise InputError(f"unknown trace format {format!r}. {suggestion(format, READERS)}")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file" if path.exists() else no_such_file(path))
    trace = READERS[format or _recognise(path)].read(path, options)
    if not trace.jobs:
        reasons = "".join(f"; skipped {count} {reason}" for reason, count in trace.skipped.items())
        raise InputError(f"{path}: holds no job to replay{reasons}")
    trace.jobs.sort(key=lambda job: (job.arrival_s, job.job_id))
    return trace


def _recognise(path: Path) -> str:
    with path.open("rb") as file:
        # Without byte-order marks and zero bytes, the ASCII of any Unicode encoding looks alike.
        start = file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return next(
        name
        for name, reader in READERS.items()
        if reader.signature is not None and re.match(reader.signature, start)
    )
