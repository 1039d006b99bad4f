"""Makes a submission out of the user's project, on the user's side of the socket."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.runs import provenance
from bpfkit.runs.inputs import Materials
from bpfkit.runs.workdir import Tree
from bpfkit.sched.queue import snapshot
from bpfkit.sched.queue.submission import CARRIED, REFUSED

_DECIDED_BY_THE_QUEUE = ("runtime", "gpus", "nproc", "cpus", "memory", "port")
# Code is sent even to a queue on this machine, where `bpfkit run` would use it in place.
_ANY_HOST = Host(name="queue")


class Parcel(NamedTuple):
    request: Json
    contents: list[tuple[Path, int]]
    notes: list[str]


def pack(project: Project, queue_folder: Path, *, install: bool, **wishes: Any) -> Parcel:
    """`wishes` are fields of `Submission`."""
    job = project.job
    for field, (key, why) in REFUSED.items():
        if getattr(job, field):
            place = project.places.get(key, key)
            raise InputError(
                f"{place}: a queued job cannot have this, as {why}. Remove it, or use `bpfkit run`"
            )
    install = install or job.install is not None
    materials = Materials(project, (_ANY_HOST,), install=install)
    folder, tree = materials.folder, materials.tree
    files = _files(tree, queue_folder) if tree else {}
    submission = {
        "job": Job(**{field: getattr(job, field) for field in CARRIED}),
        "profiler": materials.profiler,
        "packages": materials.install if install else None,
        "origin": {"folder": str(folder), **provenance.git_state(folder, project.runs_dir)},
        **wishes,
    }
    ignored = ", ".join(key for key in _DECIDED_BY_THE_QUEUE if key in project.places)
    return Parcel(
        msgspec.to_builtins({"submission": submission, "files": files if tree else None}),
        [(folder / name, size) for name, size in snapshot.contents(files).values()],
        [f"{project.path}: left out {ignored}, which the queue decides"] if ignored else [],
    )


def _files(tree: Tree, queue_folder: Path) -> dict[str, snapshot.File]:
    """Without the queue's own folder, should that lie in the project."""
    root, left_out = tree.folder.resolve(), queue_folder.resolve()
    return {
        name: snapshot.File(**entry, size=tree.sizes.get(entry.get("digest", ""), 0))
        for name, entry in tree.entries.items()
        if not (root / name).is_relative_to(left_out)
    }
