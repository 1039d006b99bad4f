"""Lists a run's files, and sends them as a compressed tar stream whose checksum covers every byte."""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from typing import IO, Callable

from bpfkit.host import channel
from bpfkit.host.base import Json, Problem, require, which
from bpfkit.host.jobs.folders import RunFolder

MTIME_NS = "BPFKIT.mtime_ns"
_PIECE_BYTES = 1 << 20
_SET_PIPE_SIZE = 1031  # fcntl.F_SETPIPE_SZ, which Python 3.8 lacks


def _folder(request: Json) -> str:
    run = RunFolder(request)
    return run.checkpoint if request.get("checkpoint") else run.out


def _is_draft(name: str) -> bool:
    """One of our own files, which gets its real name once it is whole."""
    return name.startswith(".") and name.endswith((".part", ".partial"))


def list_files(request: Json) -> Json:
    """Regular files only: a link could lead anywhere on the host."""
    root = _folder(request)
    files = []
    skipped: list[str] = []
    unreadable: list[str] = []
    for folder, subfolders, names in os.walk(root, onerror=lambda error: unreadable.append(error.filename)):
        for path in (os.path.join(folder, name) for name in (*subfolders, *names) if not _is_draft(name)):
            with suppress(FileNotFoundError):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK):
                    files.append([os.path.relpath(path, root), found.st_size, found.st_mtime_ns])
                elif not stat.S_ISDIR(found.st_mode):
                    (unreadable if stat.S_ISREG(found.st_mode) else skipped).append(path)
    return {
        "present": os.path.isdir(root),
        "files": sorted(files),
        "skipped": [os.path.relpath(path, root) for path in skipped],
        "unreadable": unreadable if os.path.isdir(root) else [],
        "written_beside_the_code": [] if request.get("checkpoint") else _written_beside_the_code(request),
        "compression": "zstd" if which("zstd") else "gzip",
    }


def _written_beside_the_code(request: Json) -> list[str]:
    """Scripts often save to a relative path. That is not collected, but must not be cleaned away unseen."""
    run, found = RunFolder(request), []
    for folder, _, names in os.walk(run.work):
        for path in (os.path.join(folder, name) for name in names if not name.endswith(".pyc")):
            with suppress(FileNotFoundError):
                if os.lstat(path).st_mtime_ns > os.stat(run.laid_out_file).st_mtime_ns:
                    found.append(path)
    return sorted(found)


def send_files(request: Json) -> Json:
    _pack(request, channel.send_data)
    return {}


def spool_files(request: Json) -> Json:
    """For a plain playbook, which can fetch a file but not read a stream. No files removes the spool."""
    path = f"{RunFolder(request).path}/spool"
    with open(path, "wb") as spool:
        _pack(request, spool.write)
    if not request["files"]:
        os.unlink(path)
    return {"path": path}


def _pack(request: Json, deliver: Callable[[bytes], object]) -> None:
    options = ["-1", "--check", "-T2"] if request["compression"] == "zstd" else ["-1"]
    pipe = subprocess.PIPE
    errors: list[Exception] = []
    with subprocess.Popen(
        [require(request["compression"]), "-q", "-c", *options], stdin=pipe, stdout=pipe
    ) as packer:
        assert packer.stdin and packer.stdout
        with suppress(OSError):  # Only Linux can, and only within the user's quota.
            fcntl.fcntl(packer.stdin, _SET_PIPE_SIZE, _PIECE_BYTES)
        feeder = threading.Thread(target=_feed, args=(request, packer.stdin, errors), daemon=True)
        feeder.start()
        try:
            for piece in iter(lambda: packer.stdout.read(_PIECE_BYTES), b""):  # type: ignore[union-attr]
                deliver(piece)
        except OSError:
            packer.kill()
            raise
        finally:
            feeder.join()
    if errors or packer.returncode:
        raise Problem(
            f"could not pack the files: {errors[0] if errors else 'the compressor failed'}; try again"
        )


def _feed(request: Json, tar: IO[bytes], errors: list[Exception]) -> None:
    try:
        with tar:
            for name in request["files"]:
                with suppress(FileNotFoundError):  # a running job may have renamed it since the listing
                    _add(tar, _folder(request), name)
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
    except (OSError, Problem) as error:
        errors.append(error)


def _add(tar: IO[bytes], root: str, name: str) -> None:
    """A file that is still growing is sent up to the size that it has now."""
    with open(os.open(os.path.join(root, name), os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
        found = os.fstat(file.fileno())
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = found.st_size, found.st_mode & 0o777, int(found.st_mtime)
        member.pax_headers = {MTIME_NS: str(found.st_mtime_ns)}
        tar.write(member.tobuf(tarfile.PAX_FORMAT))
        left = member.size
        while left:
            count = _pass_on(file, tar, min(left, _PIECE_BYTES))
            if not count:
                raise Problem(f"{name} shrank while it was read")
            left -= count
        tar.write(bytes(-member.size % tarfile.BLOCKSIZE))


def _pass_on(file: IO[bytes], pipe: IO[bytes], count: int) -> int:
    """Spares two copies where sendfile works. A disk error or a closed pipe fails the plain copy too."""
    pipe.flush()
    if sys.platform == "linux":
        with suppress(OSError):
            return os.sendfile(pipe.fileno(), file.fileno(), None, count)
    return pipe.write(file.read(count))
