"""The user's end of the queue's socket. It reads the user's files with the user's own rights."""

from __future__ import annotations

import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

import msgspec

from bpfkit.config.job import Job
from bpfkit.errors import BpfkitError, InputError
from bpfkit.sched.job_trace import JobTrace, TraceJob
from bpfkit.sched.queue import messages, sockets
from bpfkit.sched.queue.submission import (
    CARRIED,
    CodeFile,
    CodeOrigin,
    Packages,
    StoredProfiler,
    Submission,
    why_refused,
)

if TYPE_CHECKING:
    from bpfkit.config.project import Project
    from bpfkit.runs.workdir import Tree

# Each key of bpfkit.yml travels with the job, or is no setting of a job, or else is refused.
_TRAVELLING = (*(setting.key for setting in CARRIED), "install", "workdir", "interface")
_FOR_OTHER_COMMANDS = ("hosts", "limit", "connection", "runs", "sweep")
_ASK_EVERY_S = 0.5


class Parcel(NamedTuple):
    """A submission with its code, ready to be sent."""

    submission: Submission
    files: dict[str, CodeFile] | None
    # The files to send and their sizes, as `snapshot.contents` orders them.
    contents: Sequence[tuple[Path, int]]
    notes: Sequence[str] = ()


class Client:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or sockets.default_folder()

    def submit(self, parcel: Parcel, *, dry_run: bool = False) -> messages.SubmitReply:
        """Put a job in the queue. Its code is sent only once the server has asked for it."""
        request = messages.SubmitRequest(parcel.submission, parcel.files, dry_run)
        with self._sent(msgspec.to_builtins(request)) as (connection, stream):
            reply = _read_reply(stream)
            if reply.get("send_files"):
                _send_files(connection, parcel.contents)
                reply = _read_reply(stream)
        return cast(messages.SubmitReply, reply)

    def ls(self, ids: Sequence[int] = (), *, everything: bool = False) -> messages.LsReply:
        return cast(messages.LsReply, self._exchange(messages.LsRequest(tuple(ids), everything)))

    def cancel(self, ids: Sequence[int], *, dry_run: bool = False) -> messages.CancelReply:
        return cast(messages.CancelReply, self._exchange(messages.CancelRequest(tuple(ids), dry_run)))

    def logs(self, job_id: int, rank: int | None, *, follow: bool) -> Iterator[messages.LogsPart]:
        """Yield a job's logs in pieces. With `follow`, go on until the job has ended."""
        with self._sent(msgspec.to_builtins(messages.LogsRequest(job_id, rank, follow))) as (_, stream):
            while part := _read_reply(stream):
                yield cast(messages.LogsPart, part)

    def history(self) -> JobTrace:
        reply = cast(messages.HistoryReply, self._exchange(messages.HistoryRequest()))
        jobs = [TraceJob._make(job[field] for field in TraceJob._fields) for job in reply["jobs"]]
        return JobTrace(jobs, Counter(reply["skipped"]), reply["notes"])

    def join(self, hosts: Sequence[str], *, dry_run: bool = False) -> messages.HostsReply:
        return cast(messages.HostsReply, self._exchange(messages.JoinRequest(tuple(hosts), dry_run)))

    def drain(self, hosts: Sequence[str], *, now: bool = False, dry_run: bool = False) -> messages.HostsReply:
        return cast(messages.HostsReply, self._exchange(messages.DrainRequest(tuple(hosts), now, dry_run)))

    def wait(self, ids: Sequence[int], on_outage: Callable[[str], object]) -> list[messages.JobView]:
        """Wait until these jobs have ended, or with no ids all that are in the queue now.

        A restart of the server does not end the wait.
        """
        jobs = self.ls(ids)["jobs"]
        if not ids:
            jobs = [job for job in jobs if job["ended"] is None]
        complained = False
        while any(job["ended"] is None for job in jobs):
            time.sleep(_ASK_EVERY_S)
            try:
                jobs = self.ls([job["id"] for job in jobs])["jobs"]
                complained = False
            except InputError:
                raise
            except (BpfkitError, ConnectionError):
                if not complained:
                    on_outage("the queue's server is gone; waiting for it to come back")
                complained = True
        return jobs

    def ask(self, verb: str, **fields: object) -> Mapping[str, object]:
        """Send any fields as a request, and return the reply. Only the server checks them."""
        with self._sent({"verb": verb, **fields}) as (_, stream):
            return _read_reply(stream)

    def _exchange(self, request: messages.AnyRequest) -> Mapping[str, object]:
        return self.ask(**msgspec.to_builtins(request))

    @contextmanager
    def _sent(self, request: Mapping[str, object]) -> Iterator[tuple[socket.socket, IO[bytes]]]:
        """Connect and send a request. Yields the connection, and the stream that replies come on."""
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
                with suppress(ConnectionError):  # the reply says why
                    sockets.send(connection, {"version": messages.VERSION, **request})
                yield connection, stream


def _send_files(connection: socket.socket, contents: Sequence[tuple[Path, int]]) -> None:
    with suppress(ConnectionError):  # the reply says why
        for path, size in contents:
            with path.open("rb") as file:
                if size and connection.sendfile(file, count=size) < size:
                    raise InputError(f"{path} changed while it was being sent; submit again")


def _read_reply(stream: IO[bytes]) -> Mapping[str, object]:
    """Read a reply, and raise it if it is an error."""
    reply = sockets.read(stream)
    if "error" not in reply:
        return reply
    if reply["bad_input"]:
        raise InputError(str(reply["error"]))
    raise BpfkitError(str(reply["error"]))


def pack(project: Project, queue_folder: Path, *, install: bool, **wishes: Any) -> Parcel:
    """Make a submission out of the user's project. `wishes` are further fields of `Submission`."""
    # These take longer to import than the other commands take to run.
    from bpfkit.config.host import Host
    from bpfkit.records import provenance
    from bpfkit.runs.inputs import JobInputs
    from bpfkit.sched.queue import snapshot

    job = project.job
    _refuse_what_cannot_travel(project)
    install = install or job.install is not None
    # Code is sent even to a queue on this machine, where `bpfkit run` would use it in place.
    inputs = JobInputs(project, (Host(name="queue"),), install=install)
    folder = inputs.folder
    submission = Submission(
        job=Job(**{setting.field: getattr(job, setting.field) for setting in CARRIED}),
        interface=project.interface,
        profiler=msgspec.convert(inputs.profiler, StoredProfiler | None),
        packages=msgspec.convert(inputs.install, Packages | None) if install else None,
        origin=CodeOrigin(str(folder), **provenance.git_state(folder, project.runs_dir)),
        **wishes,
    )
    files = _code_files(inputs.tree, queue_folder) if inputs.tree else None
    contents = [(folder / name, size) for name, size in snapshot.contents(files or {}).values()]
    notes = []
    if ignored := [key for key in _FOR_OTHER_COMMANDS if key in project.places]:
        notes.append(f"{project.path}: left out {', '.join(ignored)}, which only other commands read")
    return Parcel(submission, files, contents, notes)


def _refuse_what_cannot_travel(project: Project) -> None:
    unlimited = [key for key, wish in project.job.wishes.items() if not wish]
    allowed = {"format", *_TRAVELLING, *_FOR_OTHER_COMMANDS, *unlimited}
    for key, place in project.places.items():
        if key.partition(".")[0] not in allowed:
            raise InputError(
                f"{place}: a queued job cannot have this, as {why_refused(key)}. "
                "Remove it, or use `bpfkit run`"
            )


def _code_files(tree: Tree, queue_folder: Path) -> dict[str, CodeFile]:
    """List the job's code, without the queue's own folder should that lie in the project."""
    root = tree.folder.resolve()
    left_out = queue_folder.resolve()
    return {
        name: CodeFile(**entry, size=tree.sizes.get(entry.get("digest", ""), 0))
        for name, entry in tree.entries.items()
        if not (root / name).is_relative_to(left_out)
    }
