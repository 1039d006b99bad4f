"""What the queue asks of a host: what it has to offer, and the care of jobs that run on a lease."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from .. import nvidia
from ..base import Json, list_folder, which, write_file
from . import containers
from .folders import RunFolder, store, store_path
from .state import follow_job, state_of


def survey_host(request: Json) -> Json:
    """Fails where no job could start. Docker is slow to answer, so only a `thorough` survey asks it."""
    if request["thorough"] and request["host"]["runtime"] == "docker":
        containers.docker("version", timeout_s=20)
    chosen = request["host"]["gpus"]
    present = nvidia.gpus() if which("nvidia-smi") and chosen != [] else []
    gpus = nvidia.chosen_gpus(chosen) if present and isinstance(chosen, list) else present
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "gpus": [gpu["index"] for gpu in gpus],
        "gpus_present": len(present),
        "users": [[user["gpu"], user["user"]] for user in (nvidia.users_of(gpus) if gpus else [])],
        "cores": cores or 1,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def tend_job(request: Json) -> Json:
    """Renews the lease, passes on a wish to `preempt`, and then waits as `follow_job` does.

    `clock` is from our last reply. A renewal that comes more than `fresh_s` after it has been stuck in the
    network, and counts for nothing: the queue may be about to start the job elsewhere.
    """
    folder = RunFolder(request)
    if folder.is_running():
        if request["clock"] is not None and 0 <= _clock() - request["clock"] <= request["fresh_s"]:
            write_file(f"{folder.control}/lease", "")
        if request["preempt"]:
            write_file(f"{folder.control}/preempt", "")
    return {**follow_job(request), "clock": _clock()}


def settle_start(request: Json) -> Json:
    """After a start whose outcome is unknown: either the job has started here, or it never will."""
    folder = RunFolder(request)
    store(request, os.path.relpath(folder.path, store_path(request)))
    with folder.locked():
        if not folder.started():
            write_file(folder.cancelled_file, "")
    return {**state_of(folder), "start": {**folder.started(), "env": None}}


def prune_checkpoint(request: Json) -> Json:
    """Leaves only what this run saved. The rest is a copy of the last checkpoint, and may be out of date."""
    folder = RunFolder(request)
    for name in list_folder(folder.checkpoint):
        laid_out = os.stat(f"{folder.control}/launch.json").st_ctime_ns
        path = os.path.join(folder.checkpoint, name)
        is_unfinished = name.startswith(".saving-")
        if is_unfinished or _last_change(path) <= laid_out:
            (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    return {}


def drop_blobs(request: Json) -> Json:
    for digest in request["digests"]:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(store(request, "blobs"), digest))
    return {}


def _last_change(path: str) -> int:
    """By ctime, which a job cannot set back as it can a modification time."""
    inside = (os.path.join(top, name) for top, folders, files in os.walk(path) for name in folders + files)
    return max(os.lstat(entry).st_ctime_ns for entry in (path, *inside))


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # unlike time.monotonic, the same in every process
