"""`queue serve`: the scheduler behind its socket.

It has no orderly shutdown, so that the way back from a crash is the way of every start. Jobs outlive it for
as long as their leases last.
"""

import grp
import logging
import os
import resource
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.base import Json, user_name
from bpfkit.sched.queue import sockets
from bpfkit.sched.queue.handlers import AnyRequest, Caller
from bpfkit.sched.queue.planner import Planner
from bpfkit.sched.queue.pool import Directory, in_background
from bpfkit.sched.queue.scheduler import Scheduler
from bpfkit.sched.queue.store import Folder, share

log = logging.getLogger(__name__)

_SILENT_CLIENT_S = 60
_OPEN_FILES = 10240


def open_queue(
    path: Path, directory: Directory, planner: Planner, lease_s: float, group: str | None
) -> Scheduler:
    """Afterwards clients are being answered, and the scheduler's `run` starts their jobs."""
    gid = None if group is None else group_id(group)
    directory.chosen()  # a bad inventory must leave no folder behind
    folder = Folder(path.absolute())
    folder.claim(gid)
    if gid is not None:
        os.umask(0o022)  # the folders keep out those who are not in the group
        _warn_of_closed_doors(folder.path, gid)
    _allow_more_open_files()
    queue = Scheduler(folder, directory, planner, lease_s)
    listener = _listen(folder.path, gid)
    queue.take_over()  # first, as leases cannot wait for a host that is slow to answer
    queue.pool.look_at_all()
    sys.stdin = open(os.devnull)  # noqa: SIM115  (from now on, ssh has nobody to ask)
    in_background(_accept, listener, queue)
    return queue


def group_id(name: str) -> int:
    try:
        return (grp.getgrgid(int(name)) if name.isdecimal() else grp.getgrnam(name)).gr_gid
    except (KeyError, OverflowError):
        raise InputError(f"there is no group {name!r} on this machine") from None


def _allow_more_open_files() -> None:
    """Each job has a session with each of its hosts, and a login's usual limit is 256 or 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _warn_of_closed_doors(folder: Path, gid: int) -> None:
    for parent in folder.resolve().parents:
        found = parent.stat()
        if not found.st_mode & (0o010 if found.st_gid == gid else 0o001):
            log.warning(
                "the group cannot enter %s, and so cannot reach the queue; choose another --dir", parent
            )


def _listen(folder: Path, gid: int | None) -> socket.socket:
    listener, path = socket.socket(socket.AF_UNIX), folder / sockets.SOCKET_NAME
    path.unlink(missing_ok=True)  # we hold the lock, so it is a dead server's
    with sockets.address_in(folder) as address:
        listener.bind(address)
    share(path, gid, 0o660)  # nobody can connect before `listen`
    listener.listen(128)
    return listener


def _accept(listener: socket.socket, queue: Scheduler) -> None:
    while True:
        try:
            in_background(_attend, listener.accept()[0], queue)
        except (OSError, RuntimeError) as error:  # out of descriptors or threads
            log.error("cannot take a client: %s", error)
            time.sleep(1)


def _attend(connection: socket.socket, queue: Scheduler) -> None:
    connection.settimeout(_SILENT_CLIENT_S)
    with suppress(OSError), connection, connection.makefile("rb") as stream:
        try:
            reply = _answer(connection, stream, queue)
        except BpfkitError as error:
            reply = {"error": str(error), "bad_input": isinstance(error, InputError)}
        except Exception as error:
            log.error("a request failed: %s", error, exc_info=not isinstance(error, OSError))
            reply = {"error": f"the queue could not do that: {error}", "bad_input": False}
        sockets.send(connection, reply)


def _answer(connection: socket.socket, stream: IO[bytes], queue: Scheduler) -> Json:
    def ask_for_files() -> IO[bytes]:
        sockets.send(connection, {"send_files": True})
        return stream

    uid = sockets.peer_uid(connection)
    message = sockets.read(stream, sockets.MOST_REQUEST_BYTES)
    if (version := message.pop("version", None)) != sockets.VERSION:
        raise BpfkitError(
            f"the client speaks version {version} and the queue {sockets.VERSION}; use the same bpfkit"
        )
    try:
        request: AnyRequest = msgspec.convert(message, AnyRequest)
    except msgspec.ValidationError as error:
        raise InputError(f"the queue refused the request: {error}") from None
    return request.answer(queue, Caller(uid, user_name(uid), ask_for_files))
