"""The few lines of a failed rank's log that say why it failed.

Those are often not its last ones: stacks, warnings at exit and a launcher's own report come after the cause.
"""

from __future__ import annotations

import os
import re

_GAP = "..."
_READ_BYTES = 256 << 10
_SEARCHED_LINES = 200
_LONGEST_LINE = 1000
_FRAMES_OF_A_CRASH = 2

_CAUSE = re.compile(r"what\(\): |(Error|Exception): |Assertion .{0,300} failed")
_CRASH = "Fatal Python error: "
_THREAD = re.compile(r"(Current thread|Thread) 0x[0-9a-f]+|Stack \(most recent call first\)")
_NOISE = re.compile(r"(\[rank\d+\]: ?)?(frame #\d+: |Extension modules: |\s*$)")
_TRACEBACK = "Traceback (most recent call last):"
_TORCHRUNS_ERROR = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError"


def excerpt_of_file(path: str, count: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _READ_BYTES))
            return "\n".join(excerpt(file.read(_READ_BYTES).decode(errors="replace"), count))
    except OSError:
        return ""


def excerpt(log: str, count: int) -> list[str]:
    """Choose `count` lines, which is 3 or more: the last ones, and the cause if it came before them.

    An excerpt can be shortened again, and keeps its cause.
    """
    # Of a progress bar, which writes over itself, only the last state.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n")]
    lines = _with_short_crash(_without_torchruns_report(lines))
    lines = [line[:_LONGEST_LINE] for line in lines if not _NOISE.match(line)][-_SEARCHED_LINES:]
    causes = [at for at, line in enumerate(lines) if _CAUSE.search(line)]
    if not causes or causes[-1] >= len(lines) - count:
        return lines[-count:]
    return [lines[causes[-1]], _GAP, *lines[2 - count :]]


def cause_in(log: str) -> str:
    """Choose the one line that says most: the last error, or else the last line."""
    lines = excerpt(log, _SEARCHED_LINES) or [""]
    return next(filter(_CAUSE.search, reversed(lines)), lines[-1])


def _without_torchruns_report(lines: list[str]) -> list[str]:
    """Drop torchrun's own traceback and what follows it, which only say that a rank has failed."""
    traceback_at = None
    for at, line in enumerate(lines):
        if line == _TRACEBACK:
            traceback_at = at
        elif line.startswith(_TORCHRUNS_ERROR):
            return lines[:traceback_at]
    return lines


def _with_short_crash(lines: list[str]) -> list[str]:
    """Of the stacks that faulthandler prints at a crash, keep the top of the thread that crashed."""
    kept = []
    has_crashed = False
    frames_to_keep = None  # while in a thread's stack
    for line in lines:
        has_crashed |= _CRASH in line
        if has_crashed and _THREAD.match(line):
            frames_to_keep = 0 if line.startswith("Thread") else _FRAMES_OF_A_CRASH
        elif frames_to_keep is None or not line.startswith("  "):
            frames_to_keep = None
            kept.append(line)
        elif frames_to_keep:
            frames_to_keep -= 1
            kept.append(line)
    return kept
