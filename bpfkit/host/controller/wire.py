"""How the host program and its requests get to a host, and how its frames are read."""

from __future__ import annotations

import functools
import json
import marshal
import shlex
import time

from ..base import Json
from ..channel import MARK
from ..serve import module_of
from . import bundle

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


def dialect_in(said: bytes) -> str | None:
    """Which Python a host has started, once all of its greeting is there."""
    dialect, whole, _ = said.partition(READY)[2].partition(b"\n")
    return dialect.decode().strip() if whole else None


class Shipment:
    """What one running copy of the host program is sent: each module once, when an operation needs it."""

    def __init__(self, host_dialect: str | None) -> None:
        """Compiling takes a host longer than most operations, so it gets bytecode if it can run ours."""
        self.compiled_for = host_dialect if host_dialect and bundle.runs_our_bytecode(host_dialect) else None
        self._sent: frozenset[str] = frozenset()

    def program(self) -> bytes:
        return _parcel(bundle.source("loader.py"), self._missing_for("serve"), self.compiled_for)

    def request(self, op: str, request: Json) -> bytes:
        return _parcel(self._missing_for(module_of(op)), _encode(op, request))

    def _missing_for(self, module: str) -> dict[str, bytes]:
        missing = bundle.files_for(module) - self._sent
        self._sent |= missing
        return bundle.pack(missing, self.compiled_for is not None)


def _parcel(*contents: str | bytes | dict[str, bytes] | None) -> bytes:
    data = marshal.dumps(contents, _MARSHAL_FORMAT)
    return b"%d\n" % len(data) + data


@functools.lru_cache(maxsize=None)
def job_library() -> dict[str, str]:
    """The part of bpfkit that travels into jobs."""
    package = bundle.FOLDER.parent
    files = [package / "__init__.py", *sorted((package / "job").rglob("*.py"))]
    return {f"bpfkit/{file.relative_to(package).as_posix()}": file.read_text("utf-8") for file in files}


def _encode(op: str, request: Json) -> str:
    complete = {**request, "op": op}
    if op == "start_job":
        complete["library"] = job_library()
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
