"""The other end of the queue's socket. It reads the user's files with the user's own rights."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.base import Json
from bpfkit.runs import provenance
from bpfkit.runs.inputs import Materials
from bpfkit.runs.workdir import Tree
from bpfkit.sched.queue import snapshot, sockets
from bpfkit.sched.queue.submission import CARRIED, REFUSED

_DECIDED_BY_THE_QUEUE = ("runtime", "gpus", "nproc", "cpus", "memory", "port")
# Code is sent even to a queue on this machine, where `bpfkit run` would use it in place.
_ANY_HOST = Host(name="queue")
_ASK_EVERY_S = 0.5


class Client:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or sockets.default_folder()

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
                with sockets.address_in(self.folder) as address:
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
                    sockets.send(connection, {"version": sockets.VERSION, "verb": verb, **fields})
                yield connection, stream


def _reply(stream: IO[bytes]) -> Json:
    reply = sockets.read(stream)
    if "error" in reply:
        raise (InputError if reply["bad_input"] else BpfkitError)(reply["error"])
    return reply


class Parcel(NamedTuple):
    request: Json
    contents: list[tuple[Path, int]]
    notes: list[str]


def pack(project: Project, queue_folder: Path, *, install: bool, **wishes: Any) -> Parcel:
    """`wishes` are fields of `Submission`."""
    job = project.job
    for field, (key, why) in REFUSED.items():
        if getattr(job, field):
            place = project.places.get(key, key)
            raise InputError(
                f"{place}: a queued job cannot have this, as {why}. Remove it, or use `bpfkit run`"
            )
    install = install or job.install is not None
    materials = Materials(project, (_ANY_HOST,), install=install)
    folder, tree = materials.folder, materials.tree
    files = _files(tree, queue_folder) if tree else {}
    submission = {
        "job": Job(**{field: getattr(job, field) for field in CARRIED}),
        "profiler": materials.profiler,
        "packages": materials.install if install else None,
        "origin": {"folder": str(folder), **provenance.git_state(folder, project.runs_dir)},
        **wishes,
    }
    ignored = ", ".join(key for key in _DECIDED_BY_THE_QUEUE if key in project.places)
    return Parcel(
        msgspec.to_builtins({"submission": submission, "files": files if tree else None}),
        [(folder / name, size) for name, size in snapshot.contents(files).values()],
        [f"{project.path}: left out {ignored}, which the queue decides"] if ignored else [],
    )


def _files(tree: Tree, queue_folder: Path) -> dict[str, snapshot.File]:
    """Without the queue's own folder, should that lie in the project."""
    root, left_out = tree.folder.resolve(), queue_folder.resolve()
    return {
        name: snapshot.File(**entry, size=tree.sizes.get(entry.get("digest", ""), 0))
        for name, entry in tree.entries.items()
        if not (root / name).is_relative_to(left_out)
    }
