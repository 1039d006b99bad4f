"""The command line's experiments, for Python programs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import Project, load_project
from bpfkit.config.sweep import as_overrides
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.lifecycle import follow_and_collect
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.start import Start, StartOptions

if TYPE_CHECKING:
    from bpfkit.report.sweep.report import SweepReport

StrPath = str | os.PathLike[str]


def run(
    command: Sequence[str] | str | None = None,
    *,
    inventory: StrPath | None = None,
    hosts: str | None = None,
    config: StrPath | None = None,
    install: bool = False,
    force: bool = False,
    **settings: object,
) -> Run:
    """Do what `bpfkit run` does. `settings` are keys of bpfkit.yml, and override it.

    A job that fails is a result, with its `exit_code`. One that cannot be started raises `BpfkitError`.
    """
    project = load_project(Path(config) if config else None, {"command": command, **settings})
    with _cluster(project, inventory, hosts) as cluster:
        started = Start(cluster, project, StartOptions(install=install, force=force)).go()
        follow_and_collect(cluster, started)
    return started


def sweep(
    command: Sequence[str] | str | None = None,
    *,
    inventory: StrPath | None = None,
    hosts: str | None = None,
    config: StrPath | None = None,
    install: bool = False,
    force: bool = False,
    redo: bool = False,
    progress: Callable[[str], object] | None = None,
    **settings: object,
) -> "SweepReport":
    """Do what `bpfkit sweep` does. `settings` are its flags, with lists for axes: `bandwidth=[1, 10, None]`.

    `args` and `variables` map names to their values. `progress`, such as `print`, gets a line for each run.
    """
    from bpfkit.report.sweep.report import SweepReport
    from bpfkit.sweeps.runner import Runner

    project = load_project(Path(config) if config else None, as_overrides({"command": command, **settings}))
    options = StartOptions(install=install, force=force)
    listener = _Lines(progress) if progress else SILENT
    with _cluster(project, inventory, hosts) as cluster:
        results = Runner(cluster, project, options, listener, redo=redo).go()
    report = SweepReport(results)
    report.write()
    return report


class _Lines(Listener):
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say

    def note(self, text: str) -> None:
        self._say(text)


def _cluster(project: Project, inventory: StrPath | None, hosts: str | None) -> Cluster:
    return Cluster(load_inventory(project, [os.fspath(inventory)] if inventory else [], hosts))
