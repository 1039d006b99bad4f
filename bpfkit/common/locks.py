"""The one lock, which also holds on a shared folder where `flock` fails for some machines or for all.

A holder takes `flock` if it can. It then always makes a claim, a file beside the locked one, because a
machine without `flock` could not see the other. A claim that a killed process has left is broken: at once on
the same machine, and elsewhere when the holder has stopped touching it.
"""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from bpfkit.common.boot import boot_id
from bpfkit.common.files import read_if_there
from bpfkit.common.full_disk import when_there_is_room

LAPSES_AFTER_S = 30.0
_TOUCH_EVERY_S = 1.0
_POLL_S = 0.02


class _Claim(NamedTuple):
    inode: int
    touched_ns: int
    holder: str  # empty while it is being written, and on a full disk


@contextmanager
def holding(path: str, mode: int, while_held: Callable[[], object] = lambda: None) -> Iterator[int]:
    """Lock a folder, or a file that is made with `mode` if it is missing. Yields its descriptor.

    `while_held` is called again and again while a live process has the lock, and raises to give up.
    """
    with ExitStack() as held:
        flags = os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT
        handle = when_there_is_room(lambda: os.open(path, flags, mode))
        held.callback(os.close, handle)
        has_flock = _flock(handle, while_held)
        folder, name = os.path.split(os.path.realpath(path))

        def claim() -> None:
            held.enter_context(_claiming(os.path.join(folder, f".{name}.held"), while_held))

        if has_flock:
            with suppress(OSError):  # a full disk, or a folder that we may not write, must not stop it
                claim()
        else:
            when_there_is_room(claim)
        yield handle


def _flock(handle: int, while_held: Callable[[], object]) -> bool:
    while True:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            pass
        except OSError:  # ENOSYS on Lustre, ENOLCK on NFS, 524 behind Cray's DVS
            return False
        while_held()
        time.sleep(_POLL_S)


@contextmanager
def _claiming(path: str, while_held: Callable[[], object]) -> Iterator[None]:
    handle, is_released = _make_claim(path, while_held), threading.Event()

    def keep_fresh() -> None:
        while not is_released.wait(_TOUCH_EVERY_S):
            with suppress(OSError):
                os.utime(handle)

    toucher = threading.Thread(target=keep_fresh, daemon=True)
    try:
        with suppress(OSError):
            os.write(handle, f"{_machine()} {os.getpid()} {_birth(os.getpid())}\n".encode())
        toucher.start()
        yield
    finally:
        is_released.set()
        if toucher.is_alive():
            toucher.join()
        ours = os.fstat(handle)
        os.close(handle)  # first, or NFS would keep the file under another name
        with suppress(FileNotFoundError):
            if os.path.samestat(ours, os.stat(path)):
                os.unlink(path)


def _make_claim(path: str, while_held: Callable[[], object]) -> int:
    """Wait for our turn. A claim's age is timed here, since the machines' clocks may differ."""
    watched, watched_since, was_touched = None, 0.0, False
    while True:
        with suppress(FileExistsError):
            return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        claim = _read_claim(path)
        if claim != watched:
            was_touched = None not in (claim, watched)
            watched, watched_since = claim, time.monotonic()
        if claim:
            lives = _lives(claim.holder)
            if lives is False or (lives is None and time.monotonic() > watched_since + LAPSES_AFTER_S):
                # One at a time, or the slower of two would remove the claim that the faster has made since.
                with _claiming(f"{path}.break", while_held):
                    if _read_claim(path) == claim:
                        os.unlink(path)
                continue
            if lives or was_touched:
                while_held()
        time.sleep(_POLL_S)


def _read_claim(path: str) -> _Claim | None:
    try:
        with open(path, errors="replace") as file:  # opening makes NFS ask the server, which stat does not
            found = os.fstat(file.fileno())
            return _Claim(found.st_ino, found.st_mtime_ns, file.read())
    except PermissionError:  # a colleague's, under a strict umask
        with suppress(FileNotFoundError):
            found = os.stat(path)
            return _Claim(found.st_ino, found.st_mtime_ns, "")
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
    return None


def _lives(holder: str) -> bool | None:
    """Tell whether a claim's holder is alive, or None if that cannot be seen from here."""
    words = holder.split()
    if not holder.endswith("\n") or len(words) != 3 or words[0] != _machine() or not words[1].isdecimal():
        return None
    try:
        os.kill(int(words[1]), 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's, which /proc may hide
        return None
    return _birth(int(words[1])) == words[2]


def _machine() -> str:
    """Name the space in which process ids mean the same as here."""
    try:
        return boot_id() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return os.uname().nodename


def _birth(pid: int) -> str:
    """Tell a process from a later one with its id, and from its own zombie."""
    fields = read_if_there(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else "unknown"
