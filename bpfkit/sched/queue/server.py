"""`queue serve`: the scheduler behind its socket.

It has no orderly shutdown, so that the way back from a crash is the way of every start. Jobs outlive it for
as long as their leases last.
"""

import grp
import logging
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.users import user_name
from bpfkit.remote.open_files import allow_open_files
from bpfkit.sched.queue import handlers, messages, sockets, views
from bpfkit.sched.queue.handlers import Caller
from bpfkit.sched.queue.planner import Planner
from bpfkit.sched.queue.pool import Directory, in_background, survey_once
from bpfkit.sched.queue.scheduler import Scheduler
from bpfkit.sched.queue.store import Folder, share
from bpfkit.sched.readers.sensitivity import known_models
from bpfkit.sched.rules import Rules

log = logging.getLogger(__name__)

_SILENT_CLIENT_S = 60
_OPEN_FILES = 10240  # each job has a session with each of its hosts
_SHORTEST_LEASE_S = 2


class ServerSetup:
    """The hosts and the rules of a queue, checked before anything is changed."""

    def __init__(
        self,
        directory: Directory,
        rules: Rules,
        *,
        sensitivity: Sequence[Path],
        lease_s: float,
        patience_s: float,
        group: str | None,
    ) -> None:
        if lease_s < _SHORTEST_LEASE_S:
            raise InputError(
                f"--lease must be at least {_SHORTEST_LEASE_S} s, or it would lapse between renewals"
            )
        self.directory = directory
        self.planner = Planner(rules, known_models(sensitivity), patience_s)
        self.lease_s = lease_s
        self.group = group

    def preview_hosts(self) -> list[messages.HostView]:
        """List the hosts as this queue would find them."""
        return [views.host(machine) for machine in survey_once(self.directory)]


class QueueServer:
    """A queue that answers its clients from the moment it is made. `run` starts their jobs."""

    def __init__(self, path: Path | None, setup: ServerSetup) -> None:
        gid = None if setup.group is None else _group_id(setup.group)
        setup.directory.chosen()  # a bad inventory must leave no folder behind
        folder = Folder((path or sockets.default_folder()).absolute())
        folder.claim(gid)
        if gid is not None:
            os.umask(0o022)  # the folders keep out those who are not in the group
            _warn_if_group_cannot_enter(folder.path, gid)
        allow_open_files(_OPEN_FILES)
        self.path = folder.path
        self.socket_path = folder.path / sockets.SOCKET_NAME
        self._queue = Scheduler(folder, setup.directory, setup.planner, setup.lease_s)
        listener = _listen(folder.path, gid)
        self._queue.take_over()  # first, as leases cannot wait for a host that is slow to answer
        self._queue.pool.look_at_all()
        sys.stdin = open(os.devnull)  # noqa: SIM115  (from now on, ssh has nobody to ask)
        in_background(_accept, listener, self._queue)

    def hosts(self) -> list[messages.HostView]:
        with self._queue.changed:
            return views.hosts(self._queue)

    def has_running_jobs(self) -> bool:
        return any(entry.current for entry in list(self._queue.entries.values()))

    def run(self) -> None:
        """Schedule jobs until the process is interrupted."""
        self._queue.run()


def _group_id(name: str) -> int:
    try:
        if name.isdecimal():
            return grp.getgrgid(int(name)).gr_gid
        return grp.getgrnam(name).gr_gid
    except (KeyError, OverflowError):
        raise InputError(f"there is no group {name!r} on this machine") from None


def _warn_if_group_cannot_enter(folder: Path, gid: int) -> None:
    for parent in folder.resolve().parents:
        found = parent.stat()
        if not found.st_mode & (0o010 if found.st_gid == gid else 0o001):
            log.warning(
                "the group cannot enter %s, and so cannot reach the queue; choose another --dir", parent
            )


def _listen(folder: Path, gid: int | None) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path = folder / sockets.SOCKET_NAME
    path.unlink(missing_ok=True)  # we hold the lock, so it is a dead server's
    with sockets.address_in(folder) as address:
        listener.bind(address)
    share(path, gid, 0o660)  # nobody can connect before `listen`
    listener.listen(128)
    return listener


def _accept(listener: socket.socket, queue: Scheduler) -> None:
    while True:
        try:
            in_background(_serve_client, listener.accept()[0], queue)
        except (OSError, RuntimeError) as error:  # out of descriptors or threads
            log.error("cannot take a client: %s", error)
            time.sleep(1)


def _serve_client(connection: socket.socket, queue: Scheduler) -> None:
    """Answer a client's one request, with an error if need be."""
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


def _answer(connection: socket.socket, stream: IO[bytes], queue: Scheduler) -> messages.AnyReply:
    def ask_for_files() -> IO[bytes]:
        sockets.send(connection, messages.SendFilesReply(send_files=True))
        return stream

    uid = sockets.peer_uid(connection)
    message = sockets.read(stream, sockets.MOST_REQUEST_BYTES)
    if (version := message.pop("version", None)) != messages.VERSION:
        raise BpfkitError(
            f"the client speaks version {version} and the queue {messages.VERSION}; "
            "use the same release of bpfkit for both, and serve the queue again after an upgrade"
        )
    try:
        request: messages.AnyRequest = msgspec.convert(message, messages.AnyRequest)
    except msgspec.ValidationError as error:
        raise InputError(f"the queue refused the request: {error}") from None
    if isinstance(request, messages.LogsRequest):
        connection.settimeout(None)  # the reader may be a pager
    send, is_listening = partial(sockets.send, connection), partial(sockets.is_open, connection)
    return handlers.answer(queue, Caller(uid, user_name(uid), ask_for_files, send, is_listening), request)
