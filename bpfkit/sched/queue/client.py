"""The other end of the queue's socket. It reads the user's files with the user's own rights."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.base import Json
from bpfkit.sched.queue import wire

_ASK_EVERY_S = 0.5


class Client:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or wire.default_folder()

    def ask(self, verb: str, **fields: object) -> Json:
        with self._request(verb, fields) as (_, stream):
            return _reply(stream)

    def submit(self, fields: Mapping[str, object], contents: Sequence[tuple[Path, int]]) -> Json:
        """`contents` are the files to send and their sizes, in the order of `snapshot.contents`."""
        with self._request("submit", fields) as (connection, stream):
            reply = _reply(stream)
            if not reply.get("send_files"):
                return reply
            with suppress(ConnectionError):  # the reply says why
                for path, size in contents:
                    with path.open("rb") as file:
                        if size and connection.sendfile(file, count=size) < size:
                            raise InputError(f"{path} changed while it was being sent; submit again")
            return _reply(stream)

    def wait(self, ids: Sequence[int], on_outage: Callable[[str], object]) -> list[Json]:
        """Until these jobs have ended, or with no ids those that are in the queue. Sits out a restart."""
        jobs: list[Json] = self.ask("ls", ids=ids)["jobs"]
        jobs = [job for job in jobs if ids or job["ended"] is None]
        complained = False
        while any(job["ended"] is None for job in jobs):
            time.sleep(_ASK_EVERY_S)
            try:
                jobs, complained = self.ask("ls", ids=[job["id"] for job in jobs])["jobs"], False
            except InputError:
                raise
            except (BpfkitError, ConnectionError):
                if not complained:
                    on_outage("the queue's server is gone; waiting for it to come back")
                complained = True
        return jobs

    @contextmanager
    def _request(self, verb: str, fields: Mapping[str, object]) -> Iterator[tuple[socket.socket, IO[bytes]]]:
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                with wire.address_in(self.folder) as address:
                    connection.connect(address)
            except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
                raise BpfkitError(
                    f"no queue is served in {self.folder}; start one with `bpfkit queue serve`, "
                    "or name its folder with --dir or BPFKIT_QUEUE"
                ) from None
            except PermissionError:
                raise BpfkitError(
                    f"you may not use the queue in {self.folder}; its owner can share it with `serve --group`"
                ) from None
            with connection.makefile("rb") as stream:
                with suppress(ConnectionError):
                    wire.send(connection, {"version": wire.VERSION, "verb": verb, **fields})
                yield connection, stream


def _reply(stream: IO[bytes]) -> Json:
    reply = wire.read(stream)
    if "error" in reply:
        raise (InputError if reply["bad_input"] else BpfkitError)(reply["error"])
    return reply
