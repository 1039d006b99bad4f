"""Carries a checkpoint from the hosts of one run to those of the next.

Hosts get each other's files. Where they have saved different things under one name, each keeps its own:
the run's folder then has `checkpoint/` for the first host, `checkpoint.1/` for the second, and so on.
"""

import os
import shutil
from collections.abc import Sequence, Set
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from bpfkit.config.job import Collect
from bpfkit.host.jobs.checkpoint import lay_out, link_or_copy, listing_of, name_in_outbox, with_parents
from bpfkit.host.queue_ops import checkpoint_changes, drop_blobs
from bpfkit.protocol.files import CheckpointEntry, CheckpointListing, Digests, FolderRequest
from bpfkit.protocol.jobs import RunRequest
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import collect
from bpfkit.runs.listener import Listener
from bpfkit.runs.workdir import Tree

_WORTH_DROPPING_BYTES = 1 << 20


class Item(NamedTuple):
    """A file, a link or a folder of a checkpoint."""

    entry: CheckpointEntry
    path: Path  # where the server has a file's contents

    @property
    def content(self) -> tuple[str | None, str | None]:
        return self.entry.get("digest"), self.entry.get("link")

    @property
    def is_folder(self) -> bool:
        return self.content == (None, None)


View = dict[str, Item]  # the checkpoint as one host sees it


class Saved(NamedTuple):
    """What one host has changed."""

    written: View
    deleted: Set[str]


def folders_of(run: Path) -> list[Path]:
    """List a run's checkpoints: none, one for all hosts, or one for each."""
    return list(takewhile(Path.exists, (_folder(run, index) for index in count())))


def _folder(run: Path, index: int) -> Path:
    return run / (f"checkpoint.{index}" if index else "checkpoint")


def views_of(run: Path | None, hosts: int) -> list[View]:
    """Read the checkpoint that a run has left, for each host of the next."""
    views = [
        {name: Item(entry, folder / name) for name, entry in listing_of(str(folder)).items()}
        for folder in (folders_of(run) if run else ())
    ]
    return views if len(views) > 1 else (views or [{}]) * hosts


def listing(view: View) -> CheckpointListing:
    return {name: item.entry for name, item in view.items()}


def send(cluster: Cluster, views: Sequence[View], listener: Listener) -> None:
    """Give each host the contents of its files."""
    is_common = all(view is views[0] for view in views)
    takers = [cluster] if is_common else [cluster.subset([host.name]) for host in cluster.hosts]
    for hosts, view in zip(takers, views, strict=False):
        if files := [item.path for item in view.values() if "digest" in item.entry]:
            Tree(Path(os.path.commonpath([file.parent for file in files])), files).send(hosts, listener)


def drop_spare_copies(cluster: Cluster, views: Sequence[View]) -> None:
    """Have the hosts drop their cached copies of a checkpoint's large files.

    Hosts keep what they are sent for two weeks, and a checkpoint for each preemption would fill them. Small
    files stay: another job that is just starting may well have one with the same contents.
    """
    files = {
        item.entry["digest"]: item.path for view in views for item in view.values() if "digest" in item.entry
    }
    if large := [digest for digest, path in files.items() if path.stat().st_size >= _WORTH_DROPPING_BYTES]:
        cluster.ask(drop_blobs, Digests(digests=large))


def fetch_checkpoint(cluster: Cluster, run: Run, earlier: Path | None, listener: Listener) -> int:
    """Bring all hosts' changes into the run's folder, whole or not at all.

    `earlier` is the run that this one resumed from. Returns how many checkpoints the run has left.
    """
    parts = run.path / ".checkpoint-parts"
    if not folders_of(run.path):
        changes = cluster.ask(checkpoint_changes, RunRequest(run=run.id)).all()
        collect.fetch(cluster, FolderRequest(run=run.id, checkpoint=True), parts, Collect(), listener).all()
        saved = [
            Saved(
                {
                    name: Item(entry, parts / host.name / name_in_outbox(name))
                    for name, entry in changes[host.name]["written"].items()
                },
                set(changes[host.name]["deleted"]),
            )
            for host in cluster.hosts
        ]
        if any(part.written or part.deleted for part in saved):
            keep(merge(views_of(earlier, len(saved)), saved), run.path)
    shutil.rmtree(parts, ignore_errors=True)
    return len(folders_of(run.path))


def merge(earlier: Sequence[View], saved: Sequence[Saved]) -> list[View]:
    """Give each host its own changes, and those of the others that nothing contradicts. Pure.

    A name that the hosts already saw differently stays each one's own.
    """
    files = [_contents(view) for view in earlier]
    private = {name for name in set[str]().union(*files) if len({own.get(name) for own in files}) > 1}
    writers: dict[str, list[Item]] = {}
    for part in saved:
        for name, item in part.written.items():
            writers.setdefault(name, []).append(item)
    agreed = {
        name: max(items, key=lambda item: item.entry["mtime_ns"])
        for name, items in writers.items()
        if name not in private and len({item.content for item in items}) == 1
    }
    gone = set[str]().union(*(part.deleted for part in saved))
    views = []
    for before, part in zip(earlier, saved, strict=True):
        own = {name: before[name] for name in with_parents((private & before.keys()) - part.deleted)}
        untouched = {name: item for name, item in before.items() if name not in gone}
        views.append(_without_orphans(untouched | agreed | _latest(own | part.written, agreed)))
    is_common = all(_contents(view) == _contents(views[0]) for view in views)
    return views[:1] if is_common else views


def _latest(own: View, agreed: View) -> View:
    """Of a host's own items, take another host's copy where that is the same and newer."""
    return {
        name: agreed[name] if name in agreed and agreed[name].content == item.content else item
        for name, item in own.items()
    }


def _contents(view: View) -> dict[str, object]:
    return {name: item.content for name, item in view.items() if not item.is_folder}


def _without_orphans(view: View) -> View:
    """Leave out what lies in no folder, as where another host has a link or a file in the folder's place."""
    kept: View = {}
    for name, item in sorted(view.items()):
        parent, slash, last = name.rpartition("/")
        if last not in ("", ".", "..") and (not slash or (parent in kept and kept[parent].is_folder)):
            kept[name] = item
    return kept


def keep(views: Sequence[View], run: Path) -> None:
    """Store the views in a run's folder. The first goes last, as it tells that all are there."""
    draft = run / ".checkpoint-draft"
    for index, view in reversed(list(enumerate(views))):
        for stale in (draft, _folder(run, index)):
            shutil.rmtree(stale, ignore_errors=True)
        _write(view, draft)
        draft.rename(_folder(run, index))


def _write(view: View, folder: Path) -> None:
    lay_out(listing(view), str(folder), lambda name, path: link_or_copy(str(view[name].path), path))
