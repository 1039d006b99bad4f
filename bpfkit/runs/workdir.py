"""The job's code, and getting it to the hosts."""

import base64
import hashlib
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from bpfkit.common.format import counted, format_size
from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.jobs.trees import missing_blobs, put_blob
from bpfkit.protocol.files import BlobPiece, BlobPieces, Digests, Manifest
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.code_files import CodeFiles
from bpfkit.runs.listener import Advance, Listener, Task

MOST_BYTES = 2 << 30
MOST_FILES = 50_000
_PIECE_BYTES = 4 << 20


class Tree:
    """A folder's files by content."""

    def __init__(self, folder: Path, paths: Iterable[Path]) -> None:
        self.folder = folder
        self.entries: Manifest = {}
        self.warnings: list[str] = []  # of code that is left behind
        self._files: dict[str, Path] = {}
        self.sizes: dict[str, int] = {}  # as it was read: a log in the folder, such as nohup.out, grows
        for path in paths:
            self._add(path)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.entries, sort_keys=True).encode()).hexdigest()

    def _add(self, path: Path) -> None:
        name = path.relative_to(self.folder).as_posix()
        if path.is_symlink():
            self.entries[name] = {"link": os.readlink(path)}
            return
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            self.sizes[digest] = file.tell()
        self.entries[name] = {"digest": digest, "executable": bool(path.stat().st_mode & 0o100)}
        self._files[digest] = path

    def under(self, other: "Tree", left_out: Collection[str]) -> "Tree":
        """Lay another tree's files over these."""
        tree = Tree(other.folder, ())
        tree.entries = {n: entry for n, entry in self.entries.items() if n not in left_out} | other.entries
        tree._files, tree.sizes = self._files | other._files, self.sizes | other.sizes
        return tree

    def copy_to(self, destination: Path) -> None:
        for name in self.entries:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.folder / name, destination / name, follow_symlinks=False)

    def send(self, cluster: Cluster, listener: Listener) -> None:
        """Give each host the files that it has not had before."""
        for warning in self.warnings:
            listener.note(warning)
        if all(host.shares_dir for host in cluster.hosts):  # one copy serves all, and we can write it
            cluster = cluster.with_hosts([cluster.hosts[0].deputy()])
        replies = cluster.ask(missing_blobs, Digests(digests=list(self._files))).all()
        missing = {name: reply["digests"] for name, reply in replies.items()}
        count = max(map(len, missing.values()))
        if not count:
            return

        def put(host: Host, advance: Advance) -> None:
            for pieces in self._parcels(missing[host.name], advance):
                cluster.call(host, put_blob, BlobPieces(pieces=pieces))

        total = sum(self.sizes[digest] for digests in missing.values() for digest in digests)
        label = f"sending {counted(count, 'changed file')} from {self.folder}"
        with listener.progress(Task(label, total, in_bytes=True)) as advance:
            cluster.each(lambda host: put(host, advance)).all()

    def _parcels(self, digests: list[str], advance: Advance) -> Iterator[list[BlobPiece]]:
        parcel: list[BlobPiece] = []
        weight = 0
        for digest in digests:
            with self._files[digest].open("rb") as file:
                last = False
                while not last:
                    offset = file.tell()
                    data = file.read(min(_PIECE_BYTES, self.sizes[digest] - offset))
                    last = len(data) < _PIECE_BYTES
                    packed = base64.b64encode(zlib.compress(data, 1)).decode()
                    parcel.append(
                        {"digest": digest, "name": file.name, "offset": offset, "last": last, "data": packed}
                    )
                    weight += len(data)
                    if weight >= _PIECE_BYTES:
                        yield parcel
                        advance(weight)
                        parcel, weight = [], 0
        yield parcel
        advance(weight)


def code_files(folder: Path, runs_dir: Path) -> Iterator[Path]:
    return iter(CodeFiles(folder, runs_dir))


def code_tree(folder: Path, runs_dir: Path, command: Iterable[str] = ()) -> Tree:
    files = CodeFiles(folder, runs_dir)
    paths, size = [], 0
    for path in files:
        paths.append(path)
        size += path.lstat().st_size
        if size > MOST_BYTES or len(paths) > MOST_FILES:
            raise InputError(
                f"{folder} holds over {format_size(MOST_BYTES)} or {MOST_FILES:,} files (reached at {path}), "
                "too much to send as code; list data in .bpfkitignore and mount it, or use --workdir"
            )
    tree = Tree(folder, paths)
    tree.warnings = files.warnings(command)
    return tree


def whole_tree(folder: Path) -> Tree:
    return Tree(folder, sorted(path for path in folder.rglob("*") if path.is_file() or path.is_symlink()))


def names_a_file_in(folder: Path, command: Iterable[str]) -> bool:
    """Tell whether a command needs this folder: `python train.py`, `python -m train`, `--config=a.yml`."""
    words = " ".join(command).split()
    for before, word in itertools.pairwise(["", *words]):
        name = word.rpartition("=")[2].partition("[")[0]
        if before == "-m" and not word.startswith("bpfkit."):
            package = word.partition(".")[0]
            name = f"./{package}" if os.path.isdir(folder / package) else f"{package}.py"
        exists = os.path.exists if name.startswith(".") else os.path.isfile
        if not name.startswith(("/", "..")) and exists(folder / name):
            return True
    return False
