"""A program that waits until a role is ready on this host, and fails if it is not in time."""

from __future__ import annotations

import contextlib
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from bpfkit.job.writing import say

_PAUSE_S = 0.1
_PAUSE_AFTER_COMMAND_S = 0.5
_CONNECTS_WITHIN_S = 1
_LONGEST_LINE = 1 << 16
_SHOWN_CHARACTERS = 300


class Question(NamedTuple):
    """The first of `command`, `pattern` and `port` that is given decides."""

    role: str
    timeout_s: float
    address: str
    port: int
    pattern: str | None
    offsets: dict[str, int]  # by log: what stands before it is of an earlier start
    command: list[str]


def wait(question: Question) -> str | None:
    """Return None once the role is ready, or else what it lacked at the end of its time."""
    deadline, unread = time.monotonic() + question.timeout_s, dict(question.offsets)
    while True:
        if question.command:
            lack = _why_it_fails(question.command, max(deadline - time.monotonic(), _PAUSE_AFTER_COMMAND_S))
        elif question.pattern:
            _search(question.pattern, unread)
            lack = "no line of its log matches the pattern" if unread else None
        else:
            lack = None if _accepts(question) else f"port {question.port} accepts no connection"
        if lack is None or time.monotonic() > deadline:
            return lack
        time.sleep(_PAUSE_AFTER_COMMAND_S if question.command else _PAUSE_S)


def _why_it_fails(command: list[str], timeout_s: float) -> str | None:
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            code = subprocess.call(command, stdout=output, stderr=output, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            return f"{command[0]} did not end"
        except OSError as error:
            return f"{command[0]} cannot be run: {error.strerror}"
        output.seek(0)
        said = " ".join(output.read()[-_SHOWN_CHARACTERS:].split())
    return f"{command[0]} ended with exit code {code}{said and ': '}{said}" if code else None


def _search(pattern: str, unread: dict[str, int]) -> None:
    """Read on in each log, and drop those that match. A line without its end is read again later."""
    for path in list(unread):
        with open(path, "rb") as log:
            log.seek(unread[path])
            while line := log.readline(_LONGEST_LINE):
                if re.search(pattern, line.decode(errors="replace")):
                    del unread[path]
                    break
                if line.endswith(b"\n") or len(line) == _LONGEST_LINE:
                    unread[path] = log.tell()


def _accepts(question: Question) -> bool:
    for address in (question.address, "localhost"):
        with contextlib.suppress(OSError):
            socket.create_connection((address, question.port), _CONNECTS_WITHIN_S).close()
            return True
    return False


if __name__ == "__main__":
    asked = Question(*json.loads(sys.argv[1]))
    if why := wait(asked):
        say(f"the role {asked.role} was not ready within {asked.timeout_s:g} s: {why}")
        sys.exit(1)
