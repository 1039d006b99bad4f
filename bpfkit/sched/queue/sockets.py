"""The queue's socket: one line of JSON each way, and for a submission the files in between."""

import json
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bpfkit.errors import BpfkitError, InputError

SOCKET_NAME = "queue.sock"
MOST_REQUEST_BYTES = 32 << 20
_LONGEST_ADDRESS = 100  # macOS has room for 104 bytes, and Linux for 108
# From <sys/un.h> and <sys/ucred.h> of macOS.
_SOL_LOCAL = 0
_LOCAL_PEERCRED = 1
_XUCRED_BYTES = 76


def default_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(os.environ.get("BPFKIT_QUEUE") or state / "bpfkit/queue")


@contextmanager
def address_in(folder: Path) -> Iterator[str]:
    """Yield a name for the folder's socket that is short enough to bind or connect to."""
    if len(os.fsencode(folder / SOCKET_NAME)) <= _LONGEST_ADDRESS:
        yield str(folder / SOCKET_NAME)
        return
    with tempfile.TemporaryDirectory(prefix="bpfkit-", dir="/tmp") as near:
        os.symlink(folder.absolute(), f"{near}/queue")
        yield f"{near}/queue/{SOCKET_NAME}"


def peer_uid(connection: socket.socket) -> int:
    """Ask the kernel who is at the other end."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    else:
        credentials = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
    # It follows the process id on Linux, and the structure's version on macOS.
    uid: int = struct.unpack_from("iI", credentials)[1]
    return uid


def send(connection: socket.socket, message: Mapping[str, object]) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def is_open(connection: socket.socket) -> bool:
    """Tell whether the other end is still there. The connection must have no time limit."""
    try:
        return connection.recv(1, socket.MSG_DONTWAIT) != b""
    except BlockingIOError:
        return True


def read(stream: IO[bytes], most_bytes: int = -1) -> dict[str, object]:
    """Read one message, whose fields are not checked yet."""
    line = stream.readline(most_bytes)
    if len(line) == most_bytes:
        raise InputError("the request is too long")
    if not line.endswith(b"\n"):
        raise BpfkitError("the connection to the queue was lost; see `bpfkit queue ls` for what was done")
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise InputError("that is not a message of the queue's")
    return message
