"""Folders from the controller. Files are kept by content: only new ones travel, and runs get copies."""

from __future__ import annotations

import base64
import hashlib
import os
import shutil
import time
import zlib
from functools import partial
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, make_folder
from bpfkit.common.full_disk import when_there_is_room
from bpfkit.errors import Problem
from bpfkit.host.jobs.folders import store

if TYPE_CHECKING:
    from bpfkit.protocol.files import BlobPieces, Digests, Manifest
    from bpfkit.protocol.hosts import HostSettings, Nothing

_UNUSED_KEPT_S = 14 * 24 * 3600


def missing_blobs(host: HostSettings, request: Digests) -> Digests:
    """List the files that are not here yet, and mark the others as in use."""
    blobs = store(host, "blobs")
    missing = []
    for digest in request["digests"]:
        try:
            os.utime(f"{blobs}/{digest}")
        except FileNotFoundError:
            missing.append(digest)
    return {"digests": missing}


def put_blob(host: HostSettings, request: BlobPieces) -> Nothing:
    """Take pieces of files in order. A file counts once its last piece is here and its digest is right."""
    blobs = store(host, "blobs")
    for piece in request["pieces"]:
        draft = f"{blobs}/.{piece['digest']}.{os.getpid()}.part"
        data = zlib.decompress(base64.b64decode(piece["data"]))
        when_there_is_room(partial(_write_at, draft, piece["offset"], data))
        if piece["last"]:
            if digest_of(draft) != piece["digest"]:
                os.unlink(draft)
                raise Problem(f"{piece['name']} changed while it was being sent", "try again")
            os.replace(draft, f"{blobs}/{piece['digest']}")
    return {}


def _write_at(path: str, offset: int, data: bytes) -> None:
    with open(path, "ab") as file:
        file.truncate(offset)
        file.write(data)


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def copy_out(host: HostSettings, tree: Manifest, destination: str) -> None:
    blobs = store(host, "blobs")
    make_folder(destination)
    for name, entry in tree.items():
        path = os.path.join(destination, name)
        make_folder(os.path.dirname(path))
        if "link" in entry:
            os.symlink(entry["link"], path)
        else:
            when_there_is_room(partial(shutil.copyfile, f"{blobs}/{entry['digest']}", path))
            os.chmod(path, 0o755 if entry["executable"] else 0o644)


def drop_unused_blobs(host: HostSettings) -> None:
    blobs = store(host, "blobs")
    for name in list_folder(blobs):
        if time.time() - os.path.getmtime(f"{blobs}/{name}") > _UNUSED_KEPT_S:
            os.unlink(f"{blobs}/{name}")
