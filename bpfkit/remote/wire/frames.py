"""How the host program and its requests get to a host, and how its frames are read."""

from __future__ import annotations

import json
import marshal
import shlex
import time

from bpfkit.host.base import Json
from bpfkit.host.channel import MARK
from bpfkit.remote.wire import bundle

READY = MARK + b"ready"
# One line with no backslash or exclamation mark, so that any login shell passes it on.
_BOOTSTRAP = (
    "import marshal,sys;"
    f'print("{READY.decode()}",sys.implementation.cache_tag,sys.version_info.releaselevel,flush=True);'
    "i=sys.stdin.buffer;loader,*parts=marshal.loads(i.read(int(i.readline())));exec(loader);start(*parts)"
)
_MARSHAL_FORMAT = 2  # every Python 3 reads it
NEEDS_ROOT = frozenset({"apply_conditions", "confirm_conditions", "undo_conditions", "reset_conditions"})


def argv(python: str) -> list[str]:
    """-I and -S keep the user's packages and variables out of a program that may run as root."""
    return [python, "-IS", "-c", _BOOTSTRAP]


def shell_command(python: str) -> str:
    """`python` is shell text, as Ansible has it: `/usr/bin/env python3`, or a path under ~."""
    return f'{python} {shlex.join(argv(python)[1:])} "$SSH_CONNECTION"'


def python_tag_in(said: bytes) -> str | None:
    """Find which Python a host has started, once all of its greeting is there."""
    tag, whole, _ = said.partition(READY)[2].partition(b"\n")
    return tag.decode().strip() if whole else None


def program_for(python_tag: str | None) -> bytes:
    """Frame the host program. Compiling is slow, so a host that can run our bytecode gets that."""
    compiled = bundle.runs_our_bytecode(python_tag)
    parts = (bundle.loader_source(), bundle.host_program(compiled=compiled), python_tag if compiled else None)
    return _with_length(marshal.dumps(parts, _MARSHAL_FORMAT))


def request_frame(op: str, request: Json) -> bytes:
    return _with_length(_encode(op, request).encode())


def _with_length(data: bytes) -> bytes:
    return b"%d\n" % len(data) + data


def _encode(op: str, request: Json) -> str:
    complete = {**request, "op": op}
    if op == "start_job":
        complete["library"] = bundle.job_library()
    for peer in request.get("peers", []):
        if peer["name"] == request["host"]["name"]:
            complete["sent"] = time.time() + peer["clock_ahead_s"]  # by the host's clock
    return json.dumps(complete)


def as_peer(probe: Json) -> Json:
    """A probe that has just arrived, as later requests carry it."""
    return {**probe, "clock_ahead_s": probe["time"] - time.time()}


def decode(line: bytes) -> Json | None:
    """The frame in a line, or None if something else printed it."""
    _, mark, frame = line.partition(MARK + b"{")
    return json.loads(b"{" + frame) if mark else None
