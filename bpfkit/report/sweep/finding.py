"""Tells the names of sweeps from those of runs. Only a sweep loads the code that reports on one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.common.format import listed, printable
from bpfkit.common.metrics import parse_until
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.report.sweep.baseline import Choice
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.results import Results

_NO_METRICS = "it recorded none. Run it with --metric, or call bpfkit.log"


def find_sweeps(
    names: Sequence[str | os.PathLike[str]], baseline: "Choice | None", until: str | None = None
) -> "SweepReport | None":
    """Report on the sweeps that are named. None if they are something else, such as runs."""
    folders = list(map(folder_of_sweep, names))
    found = [folder for folder in folders if folder]
    if len(found) < len(names) and (found or len(names) > 2):
        other = os.fspath(names[folders.index(None)])
        raise InputError(f"{other} is not a sweep; compare two runs, or any number of sweeps")
    if baseline and not found:
        raise InputError("a baseline is a level of a sweep's axis; name a sweep, or leave the baseline out")
    if until is not None and not found:
        raise InputError("another target is for a sweep; name a sweep, or leave --until out")
    if not found:
        return None
    from bpfkit.report.sweep.figure_settings import checked_figures
    from bpfkit.report.sweep.report import SweepReport

    sweeps = [open_sweep(folder, until) for folder in found]
    return SweepReport(*sweeps, baseline=baseline, figures=checked_figures(sweeps))


def open_sweep(folder: Path, until: str | None = None) -> "Results":
    from bpfkit.sweeps.journal import Journal
    from bpfkit.sweeps.results import Results

    target = None if until is None else parse_until(until)
    sweep = Results(Journal.open(folder), target)
    if target and target["metric"] not in sweep.metrics:
        known = f"its metrics are {listed(map(printable, sweep.metrics))}" if sweep.metrics else _NO_METRICS
        raise InputError(f"the sweep {folder.name} has no metric {target['metric']}; {known}")
    return sweep


def folder_of_sweep(named: str | os.PathLike[str]) -> Path | None:
    """Find a sweep by its folder, its sweep.json or results.csv, or its name."""
    path = Path(named).expanduser()
    if path.is_file() and path.name in ("sweep.json", "results.csv"):
        path = path.parent
    elif not path.exists():
        from bpfkit.config.project import load_project

        path = load_project().runs_dir / named
    return path.resolve() if os.path.isfile(path / "sweep.json") else None
