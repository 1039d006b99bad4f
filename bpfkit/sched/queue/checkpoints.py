"""Brings a run's checkpoint back from its hosts, for the job's next run."""

import os
import shutil
from collections.abc import Sequence, Set
from pathlib import Path

from bpfkit.config.job import Collect
from bpfkit.host.queue_ops import drop_blobs, prune_checkpoint
from bpfkit.protocol.files import Digests, FolderRequest
from bpfkit.protocol.jobs import RunRequest
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import collect
from bpfkit.runs.listener import Listener
from bpfkit.runs.workdir import Tree

CHECKPOINT = "checkpoint"
_WORTH_DROPPING_BYTES = 1 << 20


def fetch_checkpoint(cluster: Cluster, run: Run, earlier: Path | None, listener: Listener) -> bool:
    """Gather all hosts' parts into the run's folder, whole or not at all.

    Returns False if the run saved nothing.
    """
    whole = run.path / CHECKPOINT
    parts = run.path / ".checkpoint-parts"
    if not whole.exists():
        pruned = cluster.ask(prune_checkpoint, RunRequest(run=run.id)).all().values()
        touched = {name for reply in pruned for name in reply["touched"]}
        source = FolderRequest(run=run.id, checkpoint=True)
        collect.fetch(cluster, source, parts / "hosts", Collect(), listener).all()
        saved = [parts / "hosts" / host.name for host in cluster.hosts]
        if touched or any(map(Path.exists, saved)):
            shutil.rmtree(parts / "merged", ignore_errors=True)
            merge(saved, earlier, touched, parts / "merged")
            (parts / "merged").rename(whole)
    shutil.rmtree(parts, ignore_errors=True)
    return whole.exists()


def merge(parts: Sequence[Path], earlier: Path | None, touched: Set[str], into: Path) -> None:
    """Combine the hosts' parts and the earlier checkpoint into one folder.

    The first part that has a file wins. A file of `earlier` stays unless some host has `touched` it.
    """
    into.mkdir()
    for part in parts:
        _link(part, _files_in(part), into)
    if earlier:
        _link(earlier, _files_in(earlier) - touched, into)


def _files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _link(folder: Path, names: Set[str], into: Path) -> None:
    for name in names:
        source = folder / name
        target = into / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, target)
            except OSError:
                shutil.copy2(source, target)


def drop_spare_copies(cluster: Cluster, checkpoint: Tree) -> None:
    """Have the hosts drop their cached copies of a checkpoint's large files.

    Hosts keep what they are sent for two weeks, and a checkpoint for each preemption would fill them. Small
    files stay: another job that is just starting may well have one with the same contents.
    """
    if large := [digest for digest, size in checkpoint.sizes.items() if size >= _WORTH_DROPPING_BYTES]:
        cluster.ask(drop_blobs, Digests(digests=large))
