"""Digests the code that a job reads where it lies, so that a sweep notices an edit."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from bpfkit.host.jobs.trees import digest_of

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.live_code import Places, Stamp, Stamps

PROGRAMS = (".py", ".sh")
SETTINGS = (".yml", ".yaml", ".json", ".toml", ".cfg", ".ini", ".gin")

# A mount may be a data set of millions of files.
_MOST_NAMES_IN_A_FOLDER = 1000
_MOST_NAMES = 50_000
_MOST_BYTES = 16 << 20


def stamp_mounted_code(host: HostSettings, request: Places) -> Stamps:
    paths = (path for place in request["paths"] for path in _code_in(os.path.expanduser(place)))
    stamps = {path: stamp_of(path) for path in paths}
    return {"files": {path: stamp for path, stamp in stamps.items() if stamp}}


def stamp_of(path: str) -> Stamp | None:
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            size, time = status.st_size, status.st_mtime_ns
            digest = _digest(path, size, status.st_ctime_ns) if size <= _MOST_BYTES else f"{size} at {time}"
            return {"digest": digest, "modified_ns": time}
    return None


@lru_cache(maxsize=_MOST_NAMES)
def _digest(path: str, size: int, changed_ns: int) -> str:
    """Read a file again only when its size or its time has changed."""
    return digest_of(path)


def _code_in(place: str) -> list[str]:
    """List the programs and settings in a folder, from the top down. A file stands for itself."""
    found, folders, count = [place], [place], 0
    for folder in folders:
        if count > _MOST_NAMES:
            break
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in itertools.islice(listing, _MOST_NAMES_IN_A_FOLDER)}
            count += len(entries)
            if len(entries) == _MOST_NAMES_IN_A_FOLDER or entries.keys() & {"pyvenv.cfg", "conda-meta"}:
                continue
            for name, entry in sorted(entries.items()):
                if entry.is_dir(follow_symlinks=False) and not name.startswith((".", "__pycache__")):
                    folders.append(entry.path)
                elif name.endswith(PROGRAMS + SETTINGS):
                    found.append(entry.path)
    return found
