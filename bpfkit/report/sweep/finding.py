"""Tells the names of sweeps from those of runs. Only a sweep loads the code that reports on one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.report.sweep.baseline import Choice
    from bpfkit.report.sweep.report import SweepReport


def find_sweeps(names: Sequence[str | os.PathLike[str]], baseline: "Choice | None") -> "SweepReport | None":
    """Report on the sweeps that are named. None if they are something else, such as runs."""
    folders = list(map(_folder_of, names))
    found = [folder for folder in folders if folder]
    if len(found) < len(names) and (found or len(names) > 2):
        other = os.fspath(names[folders.index(None)])
        raise InputError(f"{other} is not a sweep; compare two runs, or any number of sweeps")
    if baseline and not found:
        raise InputError("a baseline is a level of a sweep's axis; name a sweep, or leave the baseline out")
    if not found:
        return None
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.journal import Journal
    from bpfkit.sweeps.results import Results

    return SweepReport(*(Results(Journal.open(folder)) for folder in found), baseline=baseline)


def _folder_of(named: str | os.PathLike[str]) -> Path | None:
    """Find a sweep by its folder, its sweep.json or results.csv, or its name."""
    path = Path(named).expanduser()
    if path.is_file() and path.name in ("sweep.json", "results.csv"):
        path = path.parent
    elif not path.exists():
        from bpfkit.config.project import load_project

        path = load_project().runs_dir / named
    return path.resolve() if os.path.isfile(path / "sweep.json") else None
