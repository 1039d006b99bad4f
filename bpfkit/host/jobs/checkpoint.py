"""Lays out the checkpoint that a job resumes from, and finds what the job has changed in it.

The queue's server keeps checkpoints as folders too, and reads and writes them with this.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from bpfkit.common.files import read_json, write_json
from bpfkit.host.jobs.folders import RunFolder, store
from bpfkit.host.jobs.trees import digest_of

if TYPE_CHECKING:
    from bpfkit.protocol.files import CheckpointEntry, CheckpointListing
    from bpfkit.protocol.queue import CheckpointChanges

# The folder that a hook saves into, until all ranks have finished.
_DRAFT = re.compile(r"\.saving-\d+(-whole)?(/|$)")


def restore(folder: RunFolder, listing: CheckpointListing) -> None:
    """Give the job its last checkpoint, and note the state of that copy."""
    blobs = store(folder.host, "blobs")
    lay_out(
        listing,
        folder.checkpoint,
        lambda name, path: shutil.copyfile(f"{blobs}/{listing[name]['digest']}", path),
    )
    if listing:
        write_json(_stamps_file(folder), {"stamps": dict(_stamps(folder.checkpoint))})


def was_restored(folder: RunFolder) -> bool:
    return os.path.exists(_stamps_file(folder))


def changes(folder: RunFolder) -> CheckpointChanges:
    """List what the job wrote and deleted, and put the files that it wrote where they can be fetched."""
    before: dict[str, list[int]] = (read_json(_stamps_file(folder)) or {}).get("stamps", {})
    now = dict(_stamps(folder.checkpoint))
    names = {name for name, stamp in now.items() if before.get(name) != stamp}
    written = {name: _describe(folder.checkpoint, name) for name in with_parents(names)}
    shutil.rmtree(folder.outbox, ignore_errors=True)
    folder.make()
    os.mkdir(folder.outbox)
    for name, entry in written.items():
        if "digest" in entry:
            link_or_copy(f"{folder.checkpoint}/{name}", f"{folder.outbox}/{name_in_outbox(name)}")
    return {"written": written, "deleted": sorted(before.keys() - now.keys())}


def name_in_outbox(name: str) -> str:
    """Give a file a flat name, which collecting cannot take for a draft or lead through a link."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()


def with_parents(names: set[str]) -> set[str]:
    return names | {name[:end] for name in names for end, letter in enumerate(name) if letter == "/"}


def listing_of(root: str) -> CheckpointListing:
    return {name: _describe(root, name) for name, _ in _stamps(root)}


def lay_out(listing: CheckpointListing, root: str, put_file: Callable[[str, str], object]) -> None:
    """Make a folder of a listing. `put_file` gets a file's name, and the path at which to make it."""
    os.makedirs(root, exist_ok=True)
    for name, entry in sorted(listing.items()):
        path = f"{root}/{name}"
        if "link" in entry:
            os.symlink(entry["link"], path)
        elif "digest" in entry:
            put_file(name, path)
        else:
            os.mkdir(path)
    # Afterwards, as filling a folder changes its time. Many scripts resume from whatever is newest.
    for name, entry in listing.items():
        path = f"{root}/{name}"
        if "link" not in entry:  # its owner must be able to pass it on, and to remove it
            os.chmod(path, entry["mode"] & 0o777 | (0o400 if "digest" in entry else 0o700))
        os.utime(path, ns=(entry["mtime_ns"], entry["mtime_ns"]), follow_symlinks=False)


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _stamps_file(folder: RunFolder) -> str:
    return f"{folder.control}/checkpoint.json"


def _stamps(root: str, below: str = "") -> Iterator[tuple[str, list[int]]]:
    """Stamp each file, link and folder, so that a later change shows. Pipes and sockets hold nothing.

    A job cannot set a ctime back, and the inode gives away a file whose folder was renamed.
    """
    for child in os.listdir(f"{root}/{below}") if below or os.path.isdir(root) else ():
        name = below + child
        found = os.lstat(f"{root}/{name}")
        if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) and not _DRAFT.match(
            name
        ):
            yield name, [found.st_ino, found.st_ctime_ns]
            if stat.S_ISDIR(found.st_mode):
                yield from _stamps(root, f"{name}/")


def _describe(root: str, name: str) -> CheckpointEntry:
    path = f"{root}/{name}"
    found = os.lstat(path)
    entry: CheckpointEntry = {"mode": stat.S_IMODE(found.st_mode), "mtime_ns": found.st_mtime_ns}
    if stat.S_ISLNK(found.st_mode):
        entry["link"] = _movable(os.readlink(path), name, root)
    elif stat.S_ISREG(found.st_mode):
        entry["digest"] = digest_of(path)
    return entry


def _movable(target: str, name: str, root: str) -> str:
    """Make a link into the checkpoint relative, since the next run has its checkpoint at another path."""
    for spelling in (f"{root}/", f"{os.path.realpath(root)}/"):
        if f"{target}/".startswith(spelling):
            inside = target[len(spelling) :]
            draft = _DRAFT.match(inside)
            return os.path.relpath(f"/{inside[draft.end() if draft else 0 :]}", f"/{os.path.dirname(name)}")
    return target
