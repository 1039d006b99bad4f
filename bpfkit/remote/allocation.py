"""Opens a cluster: makes emulated hosts, and finds a store for those that Slurm has lent."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bpfkit.common.defaults import SLURM_FOLDER
from bpfkit.common.full_disk import when_there_is_room
from bpfkit.config.host import Host, Inventory
from bpfkit.config.project import Project
from bpfkit.host.slurm_step import survey_step
from bpfkit.protocol.hosts import StepRequest
from bpfkit.remote.cluster import Cluster

_IN_THE_HOME = "~/.cache/bpfkit"


def open_cluster(inventory: Inventory, project: Project, note: Callable[[str], object]) -> Cluster:
    cluster = Cluster(inventory)
    if any(host.is_emulated for host in cluster.hosts):
        from bpfkit.remote.emulation.hosts import emulating

        return cluster.with_hosts(cluster.on_exit.enter_context(emulating(cluster.hosts, project.job, note)))
    return _with_shared_store(cluster, project) if inventory.slurm else cluster


def _with_shared_store(cluster: Cluster, project: Project) -> Cluster:
    """Have the hosts of a Slurm job tell which GPUs they may use, and which folders we share.

    Their runs are kept in a shared folder, because their own disks are out of reach once the job has ended.
    """
    allotted = cluster.subset(host.name for host in cluster.hosts if host.slurm)
    usual = [project.runs_dir / SLURM_FOLDER, Path(_IN_THE_HOME).expanduser()]
    chosen = {host.dir: Path(os.path.expanduser(host.dir)) for host in allotted.hosts if host.dir}
    with _marked([*usual, *chosen.values()]) as folders:
        surveys = allotted.ask(survey_step, StepRequest(files=list(folders))).all()
    seen = {name: {folders[mark] for mark in survey["files"]} for name, survey in surveys.items()}
    shared = next((str(folder) for folder in usual if all(folder in found for found in seen.values())), None)
    is_one_store = len({host.dir or shared for host in allotted.hosts}) == 1

    def surveyed(host: Host) -> Host:
        if not host.slurm:
            return host
        gpus = tuple(surveys[host.name]["gpus"])
        shares_dir = is_one_store and (chosen[host.dir] in seen[host.name] if host.dir else bool(shared))
        return replace(
            host, dir=host.dir or shared, slurm=replace(host.slurm, gpus=gpus, shares_dir=shares_dir)
        )

    return cluster.with_hosts(map(surveyed, cluster.hosts))


@contextmanager
def _marked(folders: Sequence[Path]) -> Iterator[dict[str, Path]]:
    """Put a new file in or above each folder for a while. The same path need not mean the same folder."""
    marks = {}
    with ExitStack() as removals:
        for folder in folders:
            existing = next(filter(os.path.isdir, (folder, *folder.parents)))
            with suppress(OSError):
                make = partial(tempfile.NamedTemporaryFile, dir=existing, prefix=".bpfkit-")
                mark = removals.enter_context(when_there_is_room(make))
                marks[mark.name] = folder
        yield marks
