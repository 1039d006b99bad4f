"""What the queue asks of a host: what it has to offer, and the care of jobs that run on a lease."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from bpfkit.host import nvidia
from bpfkit.host.base import Json, list_folder, read_json, which, write_file, write_json
from bpfkit.host.jobs import containers
from bpfkit.host.jobs.folders import RunFolder, store, store_path
from bpfkit.host.jobs.state import follow_job, state_of


def survey_host(request: Json) -> Json:
    """Fails where no job could start. Docker is slow to answer, so only a `thorough` survey asks it."""
    if request["thorough"] and request["host"]["runtime"] == "docker":
        containers.docker("version", timeout_s=20)
        containers.refuse_rootless()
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


def stamp_checkpoint(folder: RunFolder) -> None:
    """Before the job starts, so that what it does to its copy of the last checkpoint can be told."""
    write_json(f"{folder.control}/checkpoint.json", {"stamps": _stamps(folder.checkpoint)})


def prune_checkpoint(request: Json) -> Json:
    """Leaves only the files that this run saved: the others may be out of date by now.

    `touched` names the last checkpoint's files that the job changed or deleted here.
    """
    folder = RunFolder(request)
    for name in list_folder(folder.checkpoint):
        if name.startswith(".saving-"):
            shutil.rmtree(os.path.join(folder.checkpoint, name), ignore_errors=True)
    notes_file = f"{folder.control}/checkpoint.json"
    notes, now = read_json(notes_file), _stamps(folder.checkpoint)
    if not notes:
        return {"touched": []}
    unchanged = {name for name, stamp in notes["stamps"].items() if now.get(name) == stamp}
    if "touched" not in notes:  # a second call would take what the first pruned for deleted
        notes["touched"] = sorted(notes["stamps"].keys() - unchanged)
        write_json(notes_file, notes)
    for name in unchanged:
        os.unlink(os.path.join(folder.checkpoint, name))
    return {"touched": notes["touched"]}


def drop_blobs(request: Json) -> Json:
    for digest in request["digests"]:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(store(request, "blobs"), digest))
    return {}


def _stamps(root: str) -> Json:
    """A job cannot set a ctime back, and the inode gives away a file whose folder was renamed."""
    paths = (os.path.join(top, name) for top, _, names in os.walk(root) for name in names)
    found = {os.path.relpath(path, root): os.lstat(path) for path in paths}
    return {name: [file.st_ino, file.st_ctime_ns] for name, file in found.items()}


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # unlike time.monotonic, the same in every process
