"""What a run leaves on its hosts: its checkpoint, which the next run needs, and its results."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from bpfkit.config.job import Collect
from bpfkit.experiment import collect
from bpfkit.experiment.listener import Listener
from bpfkit.experiment.runs import Run
from bpfkit.experiment.workdir import Tree
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.session import HostProblem, Unreachable

CHECKPOINT = "checkpoint"
_WORTH_DROPPING_BYTES = 1 << 20


def fetch_checkpoint(cluster: Cluster, run: Run, earlier: Path | None, listener: Listener) -> bool:
    """Gathers all hosts' parts into the run's folder, whole or not at all. False if the run saved nothing."""
    whole, parts = run.path / CHECKPOINT, run.path / ".checkpoint-parts"
    if not whole.exists():
        cluster.ask("prune_checkpoint", {"run": run.id}).all()
        source = {"run": run.id, "checkpoint": True}
        collect.fetch(cluster, source, lambda name: parts / "hosts" / name, Collect(), listener).all()
        saved = [parts / "hosts" / host.name for host in cluster.hosts]
        if any(map(Path.exists, saved)):
            shutil.rmtree(parts / "merged", ignore_errors=True)
            merge(saved, earlier, parts / "merged")
            (parts / "merged").rename(whole)
    shutil.rmtree(parts, ignore_errors=True)
    return whole.exists()


def merge(parts: Sequence[Path], earlier: Path | None, into: Path) -> None:
    """The first part that has a file wins. A file or folder of `earlier` stays if no part replaces it."""
    into.mkdir()
    for part in filter(Path.exists, parts):
        for entry in part.iterdir():
            _link(entry, into / entry.name)
    for entry in earlier.iterdir() if earlier else ():
        if not (into / entry.name).exists():
            _link(entry, into / entry.name)


def _link(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for entry in source.iterdir():
            _link(entry, target / entry.name)
    elif not target.exists():
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)


def drop_spare_copies(cluster: Cluster, checkpoint: Tree) -> None:
    """Hosts keep what they are sent for two weeks, and a checkpoint for each preemption would fill them.

    Small files stay: another job that is just starting may well have one with the same contents.
    """
    if large := [digest for digest, size in checkpoint.sizes.items() if size >= _WORTH_DROPPING_BYTES]:
        cluster.ask("drop_blobs", {"digests": large})


def bring_home(cluster: Cluster, run: Run, listener: Listener) -> dict[str, HostProblem]:
    """Collects the run, and removes it from the hosts. Returns the hosts on which to try again."""
    fetched = collect.collect(cluster, run, collect.patterns_of(run), listener)
    refused = collect.clean(cluster.subset(fetched.ok), run).failed
    for name, problem in refused.items():
        listener.note(f"{name} keeps the files of run {run.id}: {problem}")
    return fetched.failed | {name: why for name, why in refused.items() if isinstance(why, Unreachable)}
