"""How the host program and its requests get to a host, and how its frames are read."""

import json
import marshal
import shlex
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bpfkit.errors import Problem
from bpfkit.host.channel import MARK
from bpfkit.host.serve import NEEDS_ROOT
from bpfkit.protocol.frames import Call, Frame
from bpfkit.protocol.hosts import HostSettings
from bpfkit.remote.wire import bundle

RequestT = TypeVar("RequestT", bound=Mapping[str, object])
ReplyT = TypeVar("ReplyT", bound=Mapping[str, object])
# A function of the host program. The controller never runs it, but names it, so that its types are checked.
Operation = Callable[[HostSettings, RequestT], ReplyT]

READY = MARK + b"ready"
PROBING = ("probe", "check_job")  # the operations whose replies later requests carry as `peers`
# One line with no backslash or exclamation mark, so that any login shell passes it on.
_BOOTSTRAP = (
    "import marshal,sys;"
    f'print("{READY.decode()}",sys.implementation.cache_tag,sys.version_info.releaselevel,flush=True);'
    "i=sys.stdin.buffer;loader,*parts=marshal.loads(i.read(int(i.readline())));exec(loader);start(*parts)"
)
_MARSHAL_FORMAT = 2  # every Python 3 reads it


def argv(python: str) -> list[str]:
    """Write the command that starts the host program.

    -I and -S keep the user's packages and variables out of a program that may run as root.
    """
    return [python, "-IS", "-c", _BOOTSTRAP]


def shell_command(python: str, login: str = '"$SSH_CONNECTION"') -> str:
    """Write the same for a shell. `python` is shell text, as in Ansible: `/usr/bin/env python3`, or ~/...

    `login` is shell text too, and tells the program from where it was reached.
    """
    return f"{python} {shlex.join(argv(python)[1:])} {login}"


def python_tag_in(said: bytes) -> str | None:
    """Find which Python a host has started, once all of its greeting is there."""
    tag, whole, _ = said.partition(READY)[2].partition(b"\n")
    return tag.decode().strip() if whole else None


def program_for(python_tag: str | None) -> bytes:
    """Frame the host program. Compiling is slow, so a host that can run our bytecode gets that."""
    compiled = bundle.runs_our_bytecode(python_tag)
    parts = (bundle.loader_source(), bundle.host_program(compiled=compiled), python_tag if compiled else None)
    return _with_length(marshal.dumps(parts, _MARSHAL_FORMAT))


def needs_root(call: Call) -> bool:
    """Tell whether an operation runs as root.

    Only a real change to the conditions does. A job runs as the login user.
    """
    return call["op"] in NEEDS_ROOT and not call["request"].get("dry_run")


def encode(call: Call) -> bytes:
    """Frame a call. One that follows a probe is dated by the host's clock, so that a late one is refused."""
    request: dict[str, Any] = dict(call["request"])
    for peer in request.get("peers", []):
        if peer["name"] == call["host"]["name"]:
            request["sent"] = time.time() + peer["clock_ahead_s"]
    return _with_length(json.dumps({**call, "request": request}).encode())


def decode(line: bytes) -> Frame | None:
    """Read the frame in a line, or None if something else printed it."""
    _, mark, frame = line.partition(MARK + b"{")
    return json.loads(b"{" + frame) if mark else None


def reply_in(frame: Frame, op: str) -> Any:
    """Take the reply out of a call's last frame, which has just arrived, or raise its error."""
    if "error" in frame:
        raise Problem.from_trouble(frame["error"])
    reply: dict[str, Any] = dict(frame["reply"])
    if op in PROBING:
        reply["clock_ahead_s"] = reply["time"] - time.time()
    return reply


def _with_length(data: bytes) -> bytes:
    return b"%d\n" % len(data) + data
