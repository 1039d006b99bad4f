"""The command line's experiments, for Python programs."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.config.host import Inventory
from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import Project, load_project
from bpfkit.config.sweep import as_overrides, with_words
from bpfkit.errors import InputError
from bpfkit.outages import USUAL_PATIENCE_S, patience
from bpfkit.records.store import RunStore
from bpfkit.remote.allocation import open_cluster
from bpfkit.report.run.shown import ShownRun
from bpfkit.runs.lifecycle import follow_and_collect
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.start import Start, StartOptions

if TYPE_CHECKING:
    from bpfkit.report.prediction.report import Prediction
    from bpfkit.report.run.compare import Comparison
    from bpfkit.report.sweep.baseline import Choice
    from bpfkit.report.sweep.report import SweepReport

StrPath = str | os.PathLike[str]
Levels = Iterable[float | str | None] | float | str | None


def run(
    command: Sequence[str] | str | None = None,
    *,
    inventory: StrPath | None = None,
    hosts: str | None = None,
    emulate: int | None = None,
    config: StrPath | None = None,
    install: bool = False,
    force: bool = False,
    **settings: object,
) -> ShownRun:
    """Do what `bpfkit run` does. `settings` are keys of bpfkit.yml, and override it.

    A job that fails is a result, with its `exit_code`. One that cannot be started raises `BpfkitError`.
    """
    project = load_project(Path(config) if config else None, {"command": command, **settings})
    with (
        patience(USUAL_PATIENCE_S),
        open_cluster(_inventory(project, inventory, hosts, emulate), project, warnings.warn) as cluster,
    ):
        started = Start(cluster, project, StartOptions(install=install, force=force)).go()
        follow_and_collect(cluster, started)
    return ShownRun(started.path, started.record)


def sweep(
    command: Sequence[str] | str | None = None,
    *,
    inventory: StrPath | None = None,
    hosts: str | None = None,
    emulate: int | None = None,
    config: StrPath | None = None,
    install: bool = False,
    force: bool = False,
    redo: bool = False,
    rerun: "Choice | None" = None,
    from_: StrPath | None = None,
    baseline: "Choice | None" = None,
    progress: Callable[[str], object] | None = None,
    **settings: object,
) -> "SweepReport":
    """Do what `bpfkit sweep` does. `settings` are its flags, with lists for axes: `bandwidth=[1, 10, None]`.

    `args` and `variables` map names to their values. `progress`, such as `print`, gets a line for each run.
    """
    from bpfkit.artifacts.replay import Replay
    from bpfkit.report.sweep.baseline import check_baseline
    from bpfkit.report.sweep.figure_settings import check_before_sweep
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.runner import Runner

    overrides = as_overrides({"command": command, **settings})
    project = load_project(Path(config) if config else None, overrides)
    options = StartOptions(install=install, force=force)
    listener = _Lines(progress) if progress else SILENT
    with patience(project.sweep.patience_s):
        if from_:
            replay = Replay(Path(from_), project, overrides)
            project, listed, origin = replay.on(_inventory(replay.place, inventory, hosts, emulate), listener)
        else:
            listed, origin = _inventory(project, inventory, hosts, emulate), None
        with open_cluster(listed, project, warnings.warn) as cluster:
            runner = Runner(cluster, project, options, listener, redo=redo, rerun=rerun, origin=origin)
            check_baseline(baseline, project.sweep.axes, runner.folder)
            check_before_sweep(project, runner.folder)
            results = runner.go()
    report = SweepReport(results, baseline=baseline, figures=project.figures)
    report.write()
    return report


def export(
    sweep: StrPath, folder: StrPath, *, baseline: "Choice | None" = None, until: str | None = None
) -> Path:
    """Do what `bpfkit export` does, and return the folder. What to look at before sharing it is a warning."""
    from bpfkit.artifacts import export as exporting

    exporting.export(sweep, Path(folder), baseline, until, warnings.warn)
    return Path(folder).expanduser().absolute()


def load(
    name: StrPath | None = None, *, baseline: "Choice | None" = None, until: str | None = None
) -> "ShownRun | SweepReport":
    """Open a stored sweep or run (by default the latest run), by its name or folder. Nothing is run.

    `until`, such as `"loss<=2.5"`, times a sweep to another target.
    """
    from bpfkit.report.sweep.finding import find_sweeps

    if found := find_sweeps([] if name is None else [name], baseline, until):
        return found
    store = RunStore(load_project().runs_dir)
    return ShownRun.open(store.locate(None if name is None else os.path.expanduser(name)))


def compare(
    *names: StrPath, baseline: "Choice | None" = None, until: str | None = None
) -> "Comparison | SweepReport":
    """Do what `bpfkit report A B` does, for two runs or for several sweeps. Nothing is written."""
    from bpfkit.report.run.compare import Comparison
    from bpfkit.report.sweep.finding import find_sweeps
    from bpfkit.traces.analysis import measure

    if len(names) < 2:
        raise InputError("name two runs, or two sweeps or more, to compare; bpfkit.load opens one")
    return find_sweeps(names, baseline, until) or Comparison(measure(names[0]), measure(names[1]))


def predict(
    path: StrPath | None = None,
    *others: StrPath,
    bandwidth: Levels = None,
    latency: Levels = None,
    gpu_clock: Levels = None,
    num_hosts: Levels = None,
    comm: str | Iterable[str] = (),
    workers: int | None = None,
) -> "Prediction":
    """Do what `bpfkit predict` does, with lists for axes: `bandwidth=[1, 10, None]`. Nothing is run.

    `others` are further runs of the job, under other conditions. What is not given stays as recorded.
    If the runs cannot tell, `BpfkitError` says why.
    """
    from bpfkit.report.prediction.levels import COLUMNS
    from bpfkit.report.prediction.report import predict_from

    given = zip(COLUMNS, map(with_words, (bandwidth, latency, gpu_clock, num_hosts)), strict=True)
    return predict_from([path, *others], dict(given), comm=comm, workers=workers)


class _Lines(Listener):
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say

    def note(self, text: str) -> None:
        self._say(text)


def _inventory(project: Project, file: StrPath | None, hosts: str | None, emulate: int | None) -> Inventory:
    return load_inventory(project, [os.fspath(file)] if file else [], hosts, emulate=emulate)
