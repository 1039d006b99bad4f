"""Tells the files that a job saved from those of the checkpoint that it resumed from."""

from __future__ import annotations

import os
import shutil
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_json, write_json
from bpfkit.host.jobs.folders import RunFolder

if TYPE_CHECKING:
    from bpfkit.protocol.queue import CheckpointNotes


def stamp(folder: RunFolder) -> None:
    """Note the state of the job's copy of the last checkpoint, before the job starts."""
    notes: CheckpointNotes = {"stamps": _stamps(folder.checkpoint)}
    write_json(_notes_file(folder), notes)


def prune(folder: RunFolder) -> list[str]:
    """Leave only the files that this run saved, since the others may be out of date by now.

    Returns the last checkpoint's files that the job changed or deleted here.
    """
    for name in list_folder(folder.checkpoint):
        if name.startswith(".saving-"):
            shutil.rmtree(os.path.join(folder.checkpoint, name), ignore_errors=True)
    notes: CheckpointNotes | None = read_json(_notes_file(folder))
    if not notes:
        return []
    now = _stamps(folder.checkpoint)
    unchanged = {name for name, before in notes["stamps"].items() if now.get(name) == before}
    if "touched" not in notes:  # a second call would take what the first pruned for deleted
        notes["touched"] = sorted(notes["stamps"].keys() - unchanged)
        write_json(_notes_file(folder), notes)
    for name in unchanged:
        os.unlink(os.path.join(folder.checkpoint, name))
    return notes["touched"]


def _notes_file(folder: RunFolder) -> str:
    return f"{folder.control}/checkpoint.json"


def _stamps(root: str) -> dict[str, list[int]]:
    """Stamp each file, so that a later change shows.

    A job cannot set a ctime back, and the inode gives away a file whose folder was renamed.
    """
    paths = (os.path.join(top, name) for top, _, names in os.walk(root) for name in names)
    found = {os.path.relpath(path, root): os.lstat(path) for path in paths}
    return {name: [file.st_ino, file.st_ctime_ns] for name, file in found.items()}
