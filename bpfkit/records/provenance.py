"""Where a run's code came from, for a paper's methods."""

import os
import subprocess
from pathlib import Path

from bpfkit.protocol.record import Code, GitState
from bpfkit.records.record import FILE_NAME

_RECORDS = (FILE_NAME, "sweep.json")  # a folder with one of these holds results


def code_in(folder: Path, digest: str | None, runs_dir: Path) -> Code:
    return {"folder": str(folder), "digest": digest, **git_state(folder, runs_dir)}


def git_state(folder: Path, runs_dir: Path) -> GitState:
    """Find the commit. Untracked files count as dirty, since they are sent with the code. Results do not."""
    top, _, commit = _git(folder, "rev-parse", "--show-toplevel", "HEAD").strip().partition("\n")
    if not commit:
        return {"commit": None, "dirty": None}
    results = _places_of_results(folder.resolve(), runs_dir.resolve())
    status = _git(folder, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    changed = (Path(top, entry[3:]) for entry in status.split("\0") if entry)  # each is `XY PATH`
    return {"commit": commit, "dirty": any(_is_code(path, results) for path in changed)}


def _places_of_results(folder: Path, runs_dir: Path) -> set[Path]:
    """Give the runs folder or, if the code is in it too, each run and sweep there."""
    if not folder.is_relative_to(runs_dir):
        return {runs_dir}
    return {record.parent for name in _RECORDS for record in runs_dir.glob(f"*/{name}")}


def _is_code(path: Path, results: set[Path]) -> bool:
    target = Path(os.path.realpath(path))  # the runs folder may be a link to a larger disk
    return path.parent.name != "__pycache__" and results.isdisjoint([target, *target.parents])


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True)
    except FileNotFoundError:
        return ""
    return os.fsdecode(done.stdout) if done.returncode == 0 else ""
