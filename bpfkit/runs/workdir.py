"""The job's code: which files belong to it, and getting them to the hosts."""

import base64
import hashlib
import itertools
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster, request_for
from bpfkit.runs.listener import Listener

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
        self.entries: dict[str, Json] = {}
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
        """Each host gets the files that it has not had before."""
        missing = cluster.ask("missing_blobs", {"digests": list(self._files)}).all()
        total = sum(
            self._files[digest].stat().st_size for reply in missing.values() for digest in reply["missing"]
        )
        count = max(len(reply["missing"]) for reply in missing.values())
        if not count:
            return

        def put(host: Host, advance: Callable[[int], None]) -> None:
            for pieces in self._parcels(missing[host.name]["missing"], advance):
                cluster.session(host).call("put_blob", request_for(host, {"pieces": pieces}))

        files = f"{count} changed file{'s' * (count != 1)}"
        with listener.progress(f"sending {files} from {self.folder}", total, "bytes") as advance:
            cluster.each(lambda host: put(host, advance)).all()

    def _parcels(self, digests: list[str], advance: Callable[[int], None]) -> Iterator[list[Json]]:
        parcel: list[Json] = []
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
    """Without what .gitignore and .bpfkitignore name, virtual environments and earlier runs."""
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
    """Whether a command needs this folder: `python train.py`, `python -m train`, `--config=a.yml`, `./x`."""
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
    """A folder inside a repository is under the repository's rules too, unless they ignore it altogether."""
    rules: Rules = []
    for path in (folder, *folder.parents):
        rules = (_rules_in(path) if path != folder else []) + rules
        if (path / ".git").exists():
            return [] if _is_ignored(folder, True, rules) else rules
    return []


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """The nearest rule that has an opinion decides."""
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
        for base, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
