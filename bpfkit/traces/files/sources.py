"""Turns what the user named (a run, a folder, an archive or a file) into the files to read."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bpfkit.errors import InputError
from bpfkit.records.record import FILE_NAME as RUN_RECORD
from bpfkit.records.record import NewerFormat
from bpfkit.records.run import Run
from bpfkit.records.store import NoSuchRun, RunStore
from bpfkit.traces.files.archives import is_archive, unpack
from bpfkit.traces.files.step_logs import LoggedStep, read_step_log
from bpfkit.traces.files.trace_file import TraceFile
from bpfkit.traces.readers import READERS

_STEP_LOG = re.compile(r"rank(\d+)\.steps\.jsonl$")
_OUR_OTHER_FILES = re.compile(
    r"[a-z][a-z0-9_]*(\.\d+)?\.log|(exit|failure|host|proof|manual|rank\d+\.info)\.json"
    r"|timeline\.(jsonl|png|pdf)|samples\.jsonl|background.*\.steps\.jsonl|.*\.metrics\.jsonl"
)
_BACKUP = re.compile(r".*\.~\d+~")  # `collect` keeps a file's earlier version so, as GNU's numbered backups.


@dataclass
class Sources:
    path: Path
    files: list[TraceFile] = field(default_factory=list)
    run: Run | None = None
    step_logs: dict[int, list[LoggedStep]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@contextmanager
def open_sources(named: str | os.PathLike[str] | None) -> Iterator[Sources]:
    """Find the files to read. Those of an archive last as long as the `with` block."""
    sources = Sources(locate(named))
    path = sources.path
    if path.is_dir():
        _sort_out(sources, _with_their_run(path, dict(_walk(path, sources.notes))))
    elif not path.is_file():
        raise InputError(f"{path} is a pipe or a device; save it to a file first")
    elif is_archive(path):
        with tempfile.TemporaryDirectory(prefix="bpfkit-traces-") as scratch:
            _sort_out(sources, unpack(path, Path(scratch), sources.notes))
            yield sources
        return
    elif _STEP_LOG.match(path.name):
        _sort_out(sources, {PurePosixPath(path.name): path})
    else:
        for name, file in _with_their_run(path.parent, {PurePosixPath(path.name): path}).items():
            if file == path:
                sources.files.append(TraceFile(name, file))
            else:
                sources.run = _read_run(file, sources.notes)
    yield sources


def _with_their_run(folder: Path, files: dict[PurePosixPath, Path]) -> dict[PurePosixPath, Path]:
    """If `folder` lies within a run's `hosts`, add the run's record, and name the files as the run does."""
    folder = folder.resolve()
    for above in (folder, *folder.parents):
        record = above.parent / RUN_RECORD
        if above.name == "hosts" and record.is_file():
            within = PurePosixPath(folder.relative_to(above.parent))
            return {PurePosixPath(RUN_RECORD): record} | {within / name: file for name, file in files.items()}
    return files


def locate(named: str | os.PathLike[str] | None) -> Path:
    """Take a path as it is. Anything else names a run, as it does for every command."""
    if named is not None and (path := Path(named).expanduser()).exists():
        return path.parent if path.name == RUN_RECORD else path
    from bpfkit.config.project import load_project

    runs_dir = load_project().runs_dir
    try:
        return RunStore(runs_dir).locate(None if named is None else os.fspath(named))
    except NoSuchRun:
        if named is None:
            advice = "name a folder, an archive or a file of traces"
            raise InputError(f"there is no run in {runs_dir}; {advice}") from None
        raise InputError(f"{named}: there is no such file or folder, and no such run in {runs_dir}") from None


def _read_run(file: Path, notes: list[str]) -> Run | None:
    """Open a run's record. Its traces are worth reading even if that is damaged."""
    try:
        return Run.from_file(file)
    except NewerFormat:
        raise
    except (InputError, OSError) as error:
        notes.append(f"run.json was not used, so limits and clock offsets are unknown: {error}")
        return None


def _walk(top: Path, notes: list[str]) -> Iterator[tuple[PurePosixPath, Path]]:
    def unreadable(error: OSError) -> None:
        notes.append(f"{error.filename}: skipped, {error.strerror}")

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        seen.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in seen
        ]
        for path in (Path(folder, name) for name in names):
            if path.is_file() or not path.exists():  # A dangling link is worth a note; a socket is not.
                yield PurePosixPath(path.relative_to(top)), path


def _sort_out(sources: Sources, files: dict[PurePosixPath, Path]) -> None:
    """Tell the run's record and step logs from the files that may be traces."""
    names = sorted((name for name in files if not name.name.startswith(".")), key=_natural_order)
    records = [name for name in names if name.name == RUN_RECORD and "hosts" not in name.parts]
    if len(records) > 1:
        raise InputError(f"{sources.path} holds {len(records)} runs; name one, such as {records[-1].parent}")
    readers = list(READERS)
    for name in names:
        if name in records:
            sources.run = _read_run(files[name], sources.notes)
        elif log := _STEP_LOG.match(name.name):
            steps, unreadable = read_step_log(files[name])
            sources.step_logs.setdefault(int(log[1]), []).extend(steps)
            if unreadable:
                sources.notes.append(f"{name}: unreadable lines that were left out: {unreadable}")
        elif _OUR_OTHER_FILES.fullmatch(name.name) or _BACKUP.fullmatch(name.name):
            continue
        elif not any(reader.repeats_a_trace(name, names) for reader in readers):
            sources.files.append(TraceFile(name, files[name]))


def _natural_order(name: PurePosixPath) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))
