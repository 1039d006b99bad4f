"""The job's code: which files belong to it, and getting them to the hosts."""

import base64
import hashlib
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.common.format import counted, format_size
from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.jobs.trees import missing_blobs, put_blob
from bpfkit.protocol.files import BlobPiece, BlobPieces, Digests, Manifest
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.listener import Advance, Listener, Task

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MOST_BYTES = 2 << 30
MOST_FILES = 50_000
_PIECE_BYTES = 4 << 20
_IGNORE_FILES = (".gitignore", ".bpfkitignore")
_NEVER_SENT = {".git", "__pycache__", ".cache", ".ssh", ".aws", ".gnupg", ".netrc"}  # it may be a home folder
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

Rules = list[tuple[Path, "GitIgnoreSpec"]]


class Tree:
    """A folder's files by content."""

    def __init__(self, folder: Path, paths: Iterable[Path]) -> None:
        self.folder = folder
        self.entries: Manifest = {}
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

    def send(self, cluster: Cluster, listener: Listener) -> None:
        """Give each host the files that it has not had before."""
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
    """List the code, without what the ignore files name, virtual environments and earlier runs."""
    return _walk(folder, _rules_above(folder), runs_dir.resolve())


def code_tree(folder: Path, runs_dir: Path) -> Tree:
    paths, size = [], 0
    for path in code_files(folder, runs_dir):
        paths.append(path)
        size += path.lstat().st_size
        if size > MOST_BYTES or len(paths) > MOST_FILES:
            raise InputError(
                f"{folder} holds over {format_size(MOST_BYTES)} or {MOST_FILES:,} files (reached at {path}), "
                "too much to send as code; list data in .bpfkitignore and mount it, or use --workdir"
            )
    return Tree(folder, paths)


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


def _walk(folder: Path, inherited: Rules, runs_dir: Path) -> Iterator[Path]:
    rules = inherited + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name in _NEVER_SENT or _is_ignored(path, is_folder, rules):
            continue
        if not is_folder:
            if path.is_symlink() or path.is_file():
                yield path
        elif path.resolve() != runs_dir and not any((path / mark).exists() for mark in _ENVIRONMENT_MARKS):
            yield from _walk(path, rules, runs_dir)


def _rules_in(folder: Path) -> Rules:
    from pathspec import GitIgnoreSpec

    rules = []
    for file in filter(Path.is_file, (folder / name for name in _IGNORE_FILES)):
        try:
            lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
            rules.append((folder, GitIgnoreSpec.from_lines(lines)))
        except ValueError as error:
            raise InputError(f"{file}: {error}") from None
    return rules


def _rules_above(folder: Path) -> Rules:
    """Gather the rules of the repository around a folder, unless they ignore it altogether."""
    rules: Rules = []
    for path in (folder, *folder.parents):
        if path != folder:
            rules = _rules_in(path) + rules
        if (path / ".git").exists():
            return [] if _is_ignored(folder, True, rules) else rules
    return []


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """Ask the rules. The nearest one that has an opinion decides."""
    ending = "/" if is_folder else ""
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + ending).include for base, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
