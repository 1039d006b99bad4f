"""What the queue asks of a host: what it has to offer, and the care of jobs that run on a lease."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common import defaults
from bpfkit.common.files import write_file
from bpfkit.host import nvidia
from bpfkit.host.jobs import checkpoint
from bpfkit.host.jobs.folders import RunFolder, store
from bpfkit.host.jobs.start import without_variables
from bpfkit.host.jobs.state import follow_job, state_of
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.tools import which

if TYPE_CHECKING:
    from bpfkit.protocol.files import Digests
    from bpfkit.protocol.hosts import HostSettings, Nothing
    from bpfkit.protocol.jobs import RunRequest
    from bpfkit.protocol.queue import (
        CheckpointChanges,
        SettledStart,
        Survey,
        SurveyRequest,
        Tended,
        TendRequest,
    )


def survey_host(host: HostSettings, request: SurveyRequest) -> Survey:
    """Find what the host has, or fail where no job could start. Only a `thorough` survey asks the runtime."""
    if request["thorough"]:
        RUNTIMES[host.get("runtime") or defaults.RUNTIME].refuse_if_unusable(thorough=True)
    chosen = host.get("gpus")
    present = nvidia.gpus() if which("nvidia-smi") and chosen != [] else []
    gpus = nvidia.chosen_gpus(chosen, host.get("slurm")) if present else []
    users = nvidia.users_of(gpus) if gpus else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "gpus": [gpu["index"] for gpu in gpus],
        "gpus_present": len(present),
        "users": [(user["gpu"], user["user"]) for user in users],
        "cores": cores or 1,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def tend_job(host: HostSettings, request: TendRequest) -> Tended:
    """Renew the lease, pass on a wish to `preempt`, and then wait as `follow_job` does.

    A renewal that comes more than `fresh_s` after our last reply has been stuck in the network, and counts
    for nothing: the queue may be about to start the job elsewhere.
    """
    folder = RunFolder(host, request["run"])
    if folder.running():
        if request["clock"] is not None and 0 <= _clock() - request["clock"] <= request["fresh_s"]:
            write_file(f"{folder.control}/lease", "")
        if request["preempt"]:
            write_file(f"{folder.control}/preempt", "")
    return {**follow_job(host, request), "clock": _clock()}


def settle_start(host: HostSettings, request: RunRequest) -> SettledStart:
    """Settle a start whose outcome is unknown: either the job has started here, or it never will."""
    folder = RunFolder(host, request["run"])
    folder.make()
    with folder.locked():
        started = folder.started()
        if not started:
            write_file(folder.cancelled_file, "")
    return {**state_of(folder), "start": without_variables(started) if started else None}


def checkpoint_changes(host: HostSettings, request: RunRequest) -> CheckpointChanges:
    return checkpoint.changes(RunFolder(host, request["run"]))


def drop_blobs(host: HostSettings, request: Digests) -> Nothing:
    for digest in request["digests"]:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(store(host, "blobs"), digest))
    return {}


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # unlike time.monotonic, the same in every process
