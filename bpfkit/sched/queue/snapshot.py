"""A job's code as it was when it was submitted.

The server keeps files under their digests, so no name that a client chose is ever a path on the server.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.errors import InputError
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.jobs import JobSpec
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.job_spec import runtime_of
from bpfkit.runs.workdir import MOST_BYTES, MOST_FILES, Tree
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.submission import CodeFile, Submission
from bpfkit.storage import write_atomically

_LISTING = "files.json"
_ARRIVING = ".arriving-"
_PIECE_BYTES = 1 << 20


def check(files: Mapping[str, CodeFile]) -> None:
    """Refuse code that is too large, or that has a name which leads out of the job's folder.

    Hosts lay the files out by name, so a name below a link is refused too.
    """
    if len(files) > MOST_FILES or sum(file.size for file in files.values()) > MOST_BYTES:
        raise InputError(f"a job's code is at most {MOST_FILES:,} files and {format_size(MOST_BYTES)}")
    for name, file in files.items():
        is_plain = not {"", ".", ".."} & set(name.split("/")) and "\0" not in name
        if not is_plain or any(str(parent) in files for parent in PurePosixPath(name).parents):
            raise InputError(f"refused the file {name!r}: it would not land in the job's own folder")
        if (file.link is None) == (file.digest is None):
            raise InputError(f"refused {name!r}: it is neither a file nor a link")


def contents(files: Mapping[str, CodeFile]) -> dict[str, tuple[str, int]]:
    """Give a name and the size for each digest, in the order in which the files travel."""
    return {file.digest: (name, file.size) for name, file in files.items() if file.digest}


class Snapshots:
    """The folder that holds the code of the unfinished jobs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def receive(self, files: Mapping[str, CodeFile], stream: IO[bytes]) -> Iterator[Path]:
        """Read a client's files into a draft, which is gone afterwards unless it was kept."""
        draft = Path(tempfile.mkdtemp(prefix=_ARRIVING, dir=self.folder))
        try:
            for digest, (name, size) in contents(files).items():
                if _copy(stream, size, draft / digest) != digest:
                    raise InputError(f"{name} changed while it was being sent; submit again")
            write_atomically(draft / _LISTING, json.dumps(msgspec.to_builtins(files), sort_keys=True))
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def keep(self, draft: Path) -> str:
        """Make a draft a snapshot, and return its name. Jobs with the same code share one."""
        name = hashlib.sha256((draft / _LISTING).read_bytes()).hexdigest()
        if not (self.folder / name).exists():
            draft.rename(self.folder / name)
        return name

    def drop(self, name: str) -> None:
        doomed = self.folder / f".dropping-{name}"  # a crash must not leave half a snapshot under its name
        if (self.folder / name).exists():
            shutil.rmtree((self.folder / name).rename(doomed))

    def drop_all_but(self, names: Collection[str | None]) -> None:
        for path in self.folder.iterdir():
            if path.name not in names:
                shutil.rmtree(path, ignore_errors=True)


def _copy(stream: IO[bytes], size: int, path: Path) -> str:
    """Copy `size` bytes into a file, and return their digest."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        while size and (piece := stream.read(min(size, _PIECE_BYTES))):
            digest.update(piece)
            size -= file.write(piece)
    return digest.hexdigest()


def _stored_tree(folder: Path) -> Tree:
    """Describe a snapshot for sending. Files travel by digest, so their names here do not matter."""
    files = msgspec.convert(json.loads((folder / _LISTING).read_text()), dict[str, CodeFile])
    tree = Tree(folder, (folder / digest for digest in contents(files)))
    tree.entries = {}
    for name, file in files.items():
        if file.digest:
            tree.entries[name] = {"digest": file.digest, "executable": bool(file.executable)}
        else:
            tree.entries[name] = {"link": str(file.link)}
    return tree


class QueuedInputs(JobInputs):
    """What the client read at submission, and each host's allocation and checkpoint. Reads no project."""

    def __init__(
        self, entry: QueueEntry, submission: Submission, snapshots: Snapshots, by_host: Mapping[str, JobSpec]
    ) -> None:
        self.folder = snapshots.folder
        self.tree = _stored_tree(snapshots.folder / entry.code) if entry.code else None
        self.profiler = msgspec.to_builtins(submission.profiler)
        self.install = msgspec.to_builtins(submission.packages)
        # An install is shared only by one user's jobs that ask for the very same, so none can replace it.
        self.project_id = hashlib.sha256(repr(("queue", entry.uid, self.install)).encode()).hexdigest()[:16]
        self._by_host = by_host

    def for_host(self, job: Job, host: Host) -> JobSpec:
        fields: JobSpec = {
            "profiler": self.profiler,
            "project": self.project_id,
            "install": self.install,
            "tree": self.tree.entries if self.tree else None,
            **self._by_host[host.name],
        }
        if host.local and not RUNTIMES[runtime_of(job, host)].is_container:
            path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
            fields["env"] = {"PATH": path, **job.env}
        return fields
