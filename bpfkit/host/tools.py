"""Runs the host's own programs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bpfkit.errors import Problem

# A login shell's PATH often lacks these, and tc, ip and iptables live there.
_SYSTEM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Command(NamedTuple):
    argv: Sequence[str]
    stdin: str = ""

    def __str__(self) -> str:
        line = shlex.join(self.argv)
        return f"{line} <<'END'\n{self.stdin}END" if self.stdin else line


class Output(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self) -> str:
        return (self.out + self.err).strip()


def which(program: str) -> str | None:
    if "/" in program:
        return program if os.access(program, os.X_OK) else None
    for folder in f"{os.environ.get('PATH', '')}:{_SYSTEM_FOLDERS}".split(":"):
        file = os.path.join(folder, program)
        if folder.startswith("/") and os.path.isfile(file) and os.access(file, os.X_OK):
            return file
    return None


def require(program: str) -> str:
    found = which(program)
    if not found:
        raise Problem(f"{program} is not installed, or not on the PATH of a login over SSH")
    return found


def attempt(
    argv: Sequence[str], stdin: str = "", timeout_s: float = 60, env: Mapping[str, str] | None = None
) -> Output:
    """Run a tool to its end, whatever its exit code."""
    import subprocess  # slow to import, and `status` runs no tool

    pipe = subprocess.PIPE
    environment = {**os.environ, "LC_ALL": "C", **(env or {})}
    tool = subprocess.Popen(
        [require(argv[0]), *argv[1:]], stdin=pipe, stdout=pipe, stderr=pipe, env=environment
    )
    try:
        out, err = tool.communicate(stdin.encode(), timeout_s)
    except subprocess.TimeoutExpired:
        tool.kill()  # and no wait: a process that is stuck in a driver never ends
        raise Problem(f"{argv[0]} hung: it gave no answer in {timeout_s:g} s") from None
    return Output(tool.returncode, out.decode(errors="replace"), err.decode(errors="replace"))


def run(argv: Sequence[str], stdin: str = "", timeout_s: float = 60) -> str:
    """Run a tool that must succeed, and return what it printed."""
    output = attempt(argv, stdin, timeout_s)
    if output.code:
        raise Problem(f"`{shlex.join(argv[:5])}` failed: {output.err.strip() or output.text}")
    return output.out
