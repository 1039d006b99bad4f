"""Where a user's runs live on a host."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.host import processes
from bpfkit.host.base import BadInput, Json, caller_uid, list_folder, own_folder, read_json, user_name


def store_path(request: Json) -> str:
    """On local disk, not in a home folder: that is often NFS, which would distort the traces' timing."""
    chosen = request["host"].get("dir") or "/var/tmp"
    if chosen.startswith("~/"):
        chosen = f"~{user_name(caller_uid())}{chosen[1:]}"
    return os.path.join(os.path.expanduser(chosen), f"bpfkit-{caller_uid()}")


def store(request: Json, *names: str) -> str:
    """A folder in the user's private store, made if need be."""
    path = os.path.join(own_folder(store_path(request), 0o700), *names)
    os.makedirs(path, exist_ok=True)
    return path


class RunFolder:
    """`out` is what `collect` brings back; `control` holds what bpfkit tells the job; `work` is its code."""

    def __init__(self, request: Json, run: str | None = None) -> None:
        self.run: str = run or request["run"]
        if not re.fullmatch(r"\w[\w.-]*", self.run):
            raise BadInput(f"{self.run!r} is not the id of a run")
        root = store_path(request)
        if os.path.lexists(root) and os.geteuid() == caller_uid():
            own_folder(root, 0o700)
        # The host's name is part of it, in case several hosts share the store.
        self.path = os.path.join(root, "runs", self.run, request["host"]["name"])
        self.out, self.control, self.work, self.checkpoint = (
            os.path.join(self.path, name) for name in ("out", "control", "work", "checkpoint")
        )
        self.started_file = f"{self.path}/started.json"
        self.laid_out_file = f"{self.path}/laid-out"  # as old as the copy of the code
        self.cancelled_file = f"{self.path}/cancelled"

    def started(self) -> Json:
        return read_json(self.started_file)

    def is_running(self) -> bool:
        started = self.started()
        return bool(started) and processes.is_alive(started["process"])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a start and a stop from passing each other."""
        with open(f"{self.path}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def live_runs(request: Json) -> list[RunFolder]:
    folders = (RunFolder(request, run) for run in list_folder(f"{store_path(request)}/runs"))
    return [folder for folder in folders if folder.is_running()]
