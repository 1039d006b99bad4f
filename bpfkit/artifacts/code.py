"""Finds the code that a sweep ran: its own copy, or else the project's files if they are still the same."""

import os
from datetime import datetime
from pathlib import Path

from bpfkit.common.format import first_few
from bpfkit.config.job import Job
from bpfkit.errors import InputError
from bpfkit.records.redaction import is_credential_file
from bpfkit.sweeps.identity import NO_CODE
from bpfkit.sweeps.results import Results
from bpfkit.sweeps.snapshot import Gathered, Snapshot, digest_of, is_inside, names_in_place, stored_copy


def folder_of(results: Results) -> Path:
    """Find the code's folder. The project may have moved since, with its runs in it."""
    codes = [results.journal.state.versions[-1].source, *(run.record["code"] for run in results.runs)]
    return next((Path(code["folder"]) for code in codes if code and code["folder"]), Path.cwd())


def code_of(results: Results, number: int, job: Job) -> Gathered:
    """Read one version. Its snapshot's `data` also names the programs that lay outside the code's folder."""
    state, folder = results.journal.state, folder_of(results)
    version = state.versions[number - 1]
    digests = state.identity.code if version is state.versions[-1] else version.compared
    moved = results.journal.folder.parent.parent
    now_in = folder if folder.is_dir() else moved
    if version.snapshot is None:
        found = _from_project(results, digests, now_in, job)
    else:
        found = _from_copy(results, version.snapshot, digests, now_in)
    found.snapshot.data += (
        name
        for name in (name.partition(" on ")[0] for name, digest in digests.items() if digest != NO_CODE)
        if not is_inside(name) and not Path(name).is_relative_to(folder)
    )
    return found


def _from_copy(results: Results, snapshot: Snapshot, digests: dict[str, str], folder: Path) -> Gathered:
    found, differing = Gathered(folder), []
    found.snapshot.data = list(snapshot.data)
    for name, file in snapshot.files.items():
        if digests.get(name) == NO_CODE:  # it proved to be the job's output
            continue
        contents = stored_copy(results.journal.folder, file)
        if contents is None and (folder / name).is_file():
            contents = Gathered(folder).add(name, folder / name)
        if contents is None or digest_of(contents) != file.digest:
            differing.append(name)
        else:
            found.snapshot.files[name], found.contents[file.digest] = file, contents
    _refuse(results, differing, folder)
    return found


def _from_project(results: Results, digests: dict[str, str], folder: Path, job: Job) -> Gathered:
    """An earlier release digested only some files. Others count if they are older than its first run."""
    found = Gathered(folder)
    known = {
        name: digest
        for name, digest in digests.items()
        if digest != NO_CODE and is_inside(name) and not is_credential_file(Path(name).name)
    }
    _refuse(
        results, [name for name, digest in known.items() if digest not in _digests(folder / name)], folder
    )
    began = min(datetime.fromisoformat(run.record["created"]).timestamp() for run in results.runs) + 1
    words = [*job.command, *(str(level) for levels in results.axes.values() for level in levels)]
    others = names_in_place(folder, results.journal.folder.parent, words) if known else []
    older = [name for name in others if name not in digests and os.lstat(folder / name).st_mtime <= began]
    found.gather([*known, *older], words)
    found.attach(job, folder)
    return found


def _digests(path: Path) -> list[str]:
    """A sweep has a link by its contents, or by the name of its target."""
    target = [os.readlink(path)] if path.is_symlink() else []
    return target + ([digest_of(path.read_bytes())] if path.is_file() else [])


def _refuse(results: Results, names: list[str], folder: Path) -> None:
    if names:
        raise InputError(
            f"the sweep {results.journal.folder.name} has no copy of the code that it ran, and these files "
            f"in {folder} differ from it or are gone: {first_few(names, 20)}. "
            "Put them back as they were, and export again"
        )
