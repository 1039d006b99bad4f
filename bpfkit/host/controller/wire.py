"""How the host program and its requests get to a host, and how its frames are read."""

from __future__ import annotations

import functools
import json
import marshal
import shlex
import time
import zlib
from pathlib import Path

from ..base import Json
from ..channel import MARK

READY = MARK + b"ready"
# One line with no backslash or exclamation mark, so that any login shell passes it on.
_BOOTSTRAP = (
    f'import marshal,sys,zlib;print("{READY.decode()}",flush=True);i=sys.stdin.buffer;'
    "loader,sources=marshal.loads(zlib.decompress(i.read(int(i.readline()))));exec(loader);start(sources)"
)
_MARSHAL_FORMAT = 2  # every Python 3 reads it
_HOST = Path(__file__).resolve().parent.parent
NEEDS_ROOT = frozenset({"apply_conditions", "confirm_conditions", "undo_conditions", "reset_conditions"})


def argv(python: str) -> list[str]:
    """-I and -S keep the user's packages and variables out of a program that may run as root."""
    return [python, "-IS", "-c", _BOOTSTRAP]


def shell_command(python: str) -> str:
    """`python` is shell text, as Ansible has it: `/usr/bin/env python3`, or a path under ~."""
    return f'{python} {shlex.join(argv(python)[1:])} "$SSH_CONNECTION"'


@functools.lru_cache(maxsize=None)
def program() -> bytes:
    sources = {
        f"bpfkit_host/{file.relative_to(_HOST).as_posix()}": file.read_text("utf-8")
        for file in sorted(_HOST.rglob("*.py"))
        if file.parent.name != "controller"
    }
    packed = zlib.compress(marshal.dumps((sources.pop("bpfkit_host/loader.py"), sources), _MARSHAL_FORMAT), 1)
    return b"%d\n" % len(packed) + packed


@functools.lru_cache(maxsize=None)
def job_library() -> dict[str, str]:
    """The part of bpfkit that travels into jobs."""
    package = _HOST.parent
    files = [package / "__init__.py", *sorted((package / "job").rglob("*.py"))]
    return {f"bpfkit/{file.relative_to(package).as_posix()}": file.read_text("utf-8") for file in files}


def encode(op: str, request: Json) -> bytes:
    complete = {**request, "op": op}
    if op == "start_job":
        complete["library"] = job_library()
    for peer in request.get("peers", []):
        if peer["name"] == request["host"]["name"]:
            complete["sent"] = time.time() + peer["clock_ahead_s"]  # by the host's clock
    return json.dumps(complete).encode() + b"\n"


def as_peer(probe: Json) -> Json:
    """A probe that has just arrived, as later requests carry it."""
    return {**probe, "clock_ahead_s": probe["time"] - time.time()}


def decode(line: bytes) -> Json | None:
    """The frame in a line, or None if something else printed it."""
    _, mark, frame = line.partition(MARK + b"{")
    return json.loads(b"{" + frame) if mark else None
