"""A copy of the code that a sweep runs, kept in its folder without data and credentials.

Each file is stored under its digest, so that the versions of the code share what they have in common.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

import msgspec

from bpfkit.config.job import Job
from bpfkit.host.jobs.live_code import PROGRAMS, SETTINGS
from bpfkit.records.redaction import is_credential_file, source_without_credentials
from bpfkit.runs import workdir
from bpfkit.runs.code_files import not_in_bpfkitignore
from bpfkit.storage import write_atomically

FOLDER_NAME = "code"
MOST_BYTES = 32 << 20
MOST_BYTES_OF_A_PROGRAM = 4 << 20
MOST_BYTES_OF_A_TEXT = 256 << 10  # a larger file of settings is taken for data
ATTACHED = "attached"  # the folder for a setting's file that lies outside the code

_SOURCE = re.compile(
    r".+\.(py[ix]?|pxd|(ba|z)?sh|c|cc|cpp|cxx|cuh?|h|hpp|hip|rs|go|jl|lua|proto|cmake|mk|jinja2?|j2)"
    r"|Makefile|CMakeLists\.txt|MANIFEST\.in|(requirements|constraints).*\.txt"
)
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DATA_FOLDERS = {"data", "dataset", "datasets"}
# What trackers and editors write, and lists of hosts. They tell of the author, and the job reads none.
_OF_THE_MACHINE = re.compile(
    r"(^|/)(\.[^/]+|wandb|mlruns|lightning_logs|multirun|host_vars|group_vars|inventory)/|^(outputs|logs)/"
    r"|(^|/)(bpfkit|hosts|hostfile|inventory)(\.(ya?ml|ini|json|txt|cfg|toml))?$"
    r"|\.(log|out|err|md|rst|ipynb)$|(^|/)(run|sweep)\.json$"
)


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str  # of the copy
    is_executable: bool = False
    had_credentials: bool = False


class Snapshot(msgspec.Struct, kw_only=True):
    files: dict[str, File] = {}  # by their paths from the code's folder
    data: list[str] = []  # what the command or the code names, and is no code

    def extend(self, now: "Snapshot") -> None:
        """Add the files that a new level has brought."""
        self.files = now.files | self.files
        self.data = sorted({*self.data, *now.data} - self.files.keys())


class Gathered:
    """Reads the code among some files.

    That is source, settings, and short texts that those or the command name, such as a prompt.
    """

    def __init__(self, folder: Path, secrets: Collection[str] = ()) -> None:
        self.folder, self._secrets = folder, secrets
        self.snapshot = Snapshot()
        self.contents: dict[str, bytes] = {}  # by the digest of the copy
        self.as_read: dict[str, str] = {}  # the digest of each file itself, by name

    def gather(self, names: Iterable[str], words: Iterable[str], aside: Collection[str] = ()) -> None:
        """`words` are those of the command. The job does not read the files that are `aside`."""
        names = list(names)
        mentioned = _mentions(" ".join(words))
        wanted = mentioned.copy()
        for name in names:
            is_own = name not in aside and (name in wanted or not _OF_THE_MACHINE.search(name))
            if is_own and self._is_code(name):
                mentioned |= _mentions(self.add(name, self.folder / name).decode(errors="replace"))
        for name in names:
            is_named = name in mentioned or PurePosixPath(name).name in mentioned
            is_left = name in self.snapshot.files or name in aside or _OF_THE_MACHINE.search(name)
            if is_left or not is_named or not os.path.isfile(self.folder / name):
                continue
            if self._is_a_short_text(name):
                self.add(name, self.folder / name)
            else:
                self.snapshot.data.append(name)

    def add(self, name: str, path: Path) -> bytes:
        read = path.read_bytes()
        text = source_without_credentials(os.fsdecode(read), self._secrets, is_quoted=name.endswith(".py"))
        copy = os.fsencode(text)
        self.as_read[name], digest = digest_of(read), digest_of(copy)
        self.contents[digest] = copy
        self.snapshot.files[name] = File(digest, bool(path.stat().st_mode & 0o100), copy != read)
        return copy

    def attach(self, job: Job, code_folder: Path) -> None:
        """Add the files that settings name, which are read on this machine."""
        for path in filter(os.path.isfile, files_of_settings(job).values()):
            self.add(attached_name(path, code_folder), Path(path))

    def _is_code(self, name: str) -> bool:
        path = self.folder / name
        if is_credential_file(path.name) or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return False
        size = path.stat().st_size
        if name.endswith(SETTINGS):
            return size <= MOST_BYTES_OF_A_TEXT and not (name.endswith(".json") and _is_among_data(name))
        if size > MOST_BYTES_OF_A_PROGRAM:
            return False
        with path.open("rb") as file:
            return bool(_SOURCE.fullmatch(path.name)) or file.read(2) == b"#!"

    def _is_a_short_text(self, name: str) -> bool:
        path = self.folder / name
        if is_credential_file(path.name) or name.endswith(_TABLES) or _is_among_data(name):
            return False
        is_short = os.access(path, os.R_OK) and path.stat().st_size <= MOST_BYTES_OF_A_TEXT
        return is_short and b"\0" not in path.read_bytes()

    @property
    def size(self) -> int:
        return sum(map(len, self.contents.values()))

    def store(self, sweep_folder: Path, snapshot: Snapshot) -> None:
        for digest in {file.digest for file in snapshot.files.values()} & self.contents.keys():
            if not (path := sweep_folder / FOLDER_NAME / digest).exists():
                write_atomically(path, self.contents[digest])


def uses_folder(job: Job, folder: Path, words: Iterable[str]) -> bool:
    """Tell whether a job reads code in a folder, by its command's words, its PYTHONPATH or a mount."""
    places = [mount.source for mount in job.mounts] + job.env.get("PYTHONPATH", "/").split(":")
    is_reached = any((folder / place).is_relative_to(folder) for place in places)
    return bool(job.workdir) or is_reached or workdir.names_a_file_in(folder, words)


def names_in_place(folder: Path, runs_dir: Path, words: Iterable[str]) -> list[str]:
    """List what a job can read that runs in its folder. It also sees the files that git ignores."""
    paths = itertools.islice(workdir.code_files(folder, runs_dir), workdir.MOST_FILES)
    names = list(through_links(folder, (path.relative_to(folder).as_posix() for path in paths)))
    mentioned = _mentions(" ".join(words))
    for name in names:
        if name.endswith(PROGRAMS) and os.path.isfile(folder / name) and os.access(folder / name, os.R_OK):
            mentioned |= _mentions((folder / name).read_text(errors="replace"))
    ignored = {
        name
        for name in mentioned - set(names)
        if is_inside(name) and os.path.isfile(folder / name) and not (folder / name).is_relative_to(runs_dir)
    }
    return names + sorted(not_in_bpfkitignore(folder, ignored))


def through_links(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Give the names, and for a link to a package the programs that it leads to."""
    for name in names:
        yield name
        if (folder / name).is_symlink() and any((folder / name).glob("*.py")):
            programs = itertools.islice((folder / name).rglob("*.py"), workdir.MOST_FILES)
            yield from (path.relative_to(folder).as_posix() for path in programs)


def files_of_settings(job: Job) -> dict[str, str]:
    """Give the files that a job's settings name, by the setting."""
    requirements = job.install and job.install.requirements
    named = {"before": job.before, "after": job.after, "profile": job.profile, "requirements": requirements}
    return {key: path for key, path in named.items() if isinstance(path, str) and os.path.isabs(path)}


def attached_name(path: str, folder: Path) -> str:
    file = Path(path)
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else f"{ATTACHED}/{file.name}"


def stored_copy(sweep_folder: Path, file: File) -> bytes | None:
    """Read a file's copy. None if there is none, or if it was damaged."""
    path = sweep_folder / FOLDER_NAME / file.digest
    copy = path.read_bytes() if path.is_file() else None
    return copy if copy is not None and digest_of(copy) == file.digest else None


def write_code(path: Path, contents: bytes, *, is_executable: bool) -> None:
    if path.is_symlink():
        path.unlink()
    if not path.is_file() or path.read_bytes() != contents:
        write_atomically(path, contents)
    if is_executable:
        path.chmod(path.stat().st_mode | 0o111)


def is_inside(name: str) -> bool:
    return bool(name) and not os.path.isabs(name) and ".." not in name.split("/") and "\0" not in name


def digest_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _is_among_data(name: str) -> bool:
    return name.split("/")[0] in _DATA_FOLDERS


def _mentions(text: str) -> set[str]:
    """Find the files that a text may name, by a path or by an import."""
    modules = re.findall(r"\b(?:import|from) +([\w.]+)", text)
    paths = {os.path.normpath(word) for word in set(re.findall(r"[\w./+@-]+", text))}
    return paths | {f"{module.replace('.', '/')}.py" for module in modules}
