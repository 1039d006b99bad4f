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
from typing import IO, TYPE_CHECKING, Callable

from bpfkit.errors import Problem
from bpfkit.host import channel
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.tools import require, which

if TYPE_CHECKING:
    from bpfkit.protocol.files import FileListing, FolderRequest, ListedFile, SendRequest, Spooled
    from bpfkit.protocol.hosts import HostSettings, Nothing

MTIME_NS = "BPFKIT.mtime_ns"
_PIECE_BYTES = 1 << 20
_SET_PIPE_SIZE = 1031  # fcntl.F_SETPIPE_SZ, which Python 3.8 lacks


def list_files(host: HostSettings, request: FolderRequest) -> FileListing:
    """List regular files only, since a link could lead anywhere on the host."""
    root = _folder(host, request)
    files: list[ListedFile] = []
    skipped: list[str] = []
    unreadable: list[str] = []
    for folder, subfolders, names in os.walk(root, onerror=lambda error: unreadable.append(error.filename)):
        for path in (os.path.join(folder, name) for name in (*subfolders, *names) if not _is_draft(name)):
            with suppress(FileNotFoundError):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK):
                    files.append((os.path.relpath(path, root), found.st_size, found.st_mtime_ns))
                elif stat.S_ISREG(found.st_mode):
                    unreadable.append(path)
                elif not stat.S_ISDIR(found.st_mode):
                    skipped.append(os.path.relpath(path, root))
    written = [] if request.get("checkpoint") else _written_beside_the_code(RunFolder(host, request["run"]))
    return {
        "present": os.path.isdir(root),
        "folder": root,
        "may_change": not RunFolder(host, request["run"]).is_settled(),
        "files": sorted(files),
        "skipped": skipped,
        "unreadable": unreadable if os.path.isdir(root) else [],
        "written_beside_the_code": written,
        "compression": "zstd" if which("zstd") else "gzip",
    }


def send_files(host: HostSettings, request: SendRequest) -> Nothing:
    _pack(_folder(host, request), request, channel.send_data)
    return {}


def spool_files(host: HostSettings, request: SendRequest) -> Spooled:
    """Pack into a file, for a plain playbook, which cannot read a stream. No files removes the spool."""
    path = f"{RunFolder(host, request['run']).path}/spool"
    with open(path, "wb") as spool:
        _pack(_folder(host, request), request, spool.write)
    if not request["files"]:
        os.unlink(path)
    return {"path": path}


def _folder(host: HostSettings, request: FolderRequest) -> str:
    run = RunFolder(host, request["run"])
    return run.outbox if request.get("checkpoint") else run.out


def _is_draft(name: str) -> bool:
    """Recognise one of our own files, which gets its real name once it is whole."""
    return name.startswith(".") and name.endswith((".part", ".partial"))


def _written_beside_the_code(run: RunFolder) -> list[str]:
    """List what the job saved to a relative path. It is not collected, and must not be removed unseen."""
    found = []
    for folder, _, names in os.walk(run.work):
        for path in (os.path.join(folder, name) for name in names if not name.endswith(".pyc")):
            with suppress(FileNotFoundError):
                if os.lstat(path).st_mtime_ns > os.stat(run.laid_out_file).st_mtime_ns:
                    found.append(path)
    return sorted(found)


def _pack(root: str, request: SendRequest, deliver: Callable[[bytes], object]) -> None:
    options = ["-1", "--check", "-T2"] if request["compression"] == "zstd" else ["-1"]
    command = [require(request["compression"]), "-q", "-c", *options]
    errors: list[Exception] = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as packer:
        assert packer.stdin and packer.stdout
        with suppress(OSError):  # Only Linux can, and only within the user's quota.
            fcntl.fcntl(packer.stdin, _SET_PIPE_SIZE, _PIECE_BYTES)
        feeder = threading.Thread(
            target=_feed, args=(root, request["files"], packer.stdin, errors), daemon=True
        )
        feeder.start()
        try:
            while piece := packer.stdout.read(_PIECE_BYTES):
                deliver(piece)
        except OSError:
            packer.kill()
            raise
        finally:
            feeder.join()
    if errors or packer.returncode:
        cause = errors[0] if errors else "the compressor failed"
        raise Problem(f"could not pack the files: {cause}", "try again")


def _feed(root: str, names: list[str], tar: IO[bytes], errors: list[Exception]) -> None:
    try:
        with tar:
            for name in names:
                with suppress(FileNotFoundError):  # a running job may have renamed it since the listing
                    _add(tar, root, name)
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
    except (OSError, Problem) as error:
        errors.append(error)


def _add(tar: IO[bytes], root: str, name: str) -> None:
    """Write one file into the stream. One that is still growing goes up to the size that it has now."""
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
    """Copy some bytes, by sendfile where it works. A disk error or a closed pipe fails the plain copy too."""
    pipe.flush()
    if sys.platform == "linux":
        with suppress(OSError):
            return os.sendfile(pipe.fileno(), file.fileno(), None, count)
    return pipe.write(file.read(count))
