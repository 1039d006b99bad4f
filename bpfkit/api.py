"""The command line's experiments, for Python programs."""

import os
from collections.abc import Sequence
from pathlib import Path

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import Project, load_project
from bpfkit.experiment.run import attend
from bpfkit.experiment.runs import Run
from bpfkit.experiment.start import Start, StartOptions
from bpfkit.remote.cluster import Cluster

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
        attend(cluster, started)
    return started


def _cluster(project: Project, inventory: StrPath | None, hosts: str | None) -> Cluster:
    return Cluster(load_inventory(project, [os.fspath(inventory)] if inventory else [], hosts))
