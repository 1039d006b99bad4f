"""Ends a job, politely and then by force, and removes a run's files."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import write_file
from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.jobs import monitor, trees
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.state import state_of
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.waking import wake_for_run

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, Outcome
    from bpfkit.protocol.jobs import JobState, RunRequest, Started, Stopped, StopRequest

_SLACK_S = 10


def stop_job(host: HostSettings, request: StopRequest) -> Stopped:
    """Stop a job, and bar a start that is still on its way. `patience_s` cuts its grace period short."""
    folder = RunFolder(host, request["run"])
    if request.get("dry_run"):
        running = folder.running()
        commands = [f"kill -TERM {running['process']['pid']}"] if running else []
        return {**state_of(folder), "changed": bool(running), "commands": commands}
    folder.make()
    with folder.locked():
        if not os.path.exists(folder.cancelled_file):  # its time is that of the first stop
            write_file(folder.cancelled_file, "")
    if started := folder.started():
        wake_for_run(folder, started)
    running = folder.running()
    if running:
        _terminate(folder, running, request.get("patience_s"))
    if not _within(3 * _SLACK_S, folder.is_settled) and running and folder.running():
        raise Problem(
            f"the job (pid {running['process']['pid']}) does not end, even when killed", "see dmesg"
        )
    if started and not os.path.exists(folder.exit_file):
        monitor.clear_up(folder, started)
    return {**state_of(folder), "changed": bool(running), "commands": []}


def interrupt_job(host: HostSettings, request: RunRequest) -> JobState:
    """Pass a Ctrl-C on to a running job."""
    folder = RunFolder(host, request["run"])
    if running := folder.running():
        _send(running, signal.SIGINT)
    return state_of(folder)


def clean_job(host: HostSettings, request: RunRequest) -> Outcome:
    folder = RunFolder(host, request["run"])
    if folder.running():
        raise Problem(f"run {folder.run} is still running", "stop it first")
    if not os.path.isdir(folder.path):
        return {"changed": False}
    if not request.get("dry_run"):
        _within(3 * _SLACK_S, folder.is_settled)
        started = folder.started()
        if started and started["container"]:
            _remove_container(folder, started)
        shutil.rmtree(folder.path)
        with suppress(OSError):
            os.rmdir(os.path.dirname(folder.path))
        trees.drop_unused_blobs(host)
    return {"changed": True, "commands": [f"rm -r {folder.path}"]}


def _remove_container(folder: RunFolder, started: Started) -> None:
    """Do what the monitor could not, because the host or its engine went down under the job."""
    ending = folder.ending()
    may_remain = ending is None or ending.get("container_remains")
    if may_remain and RUNTIMES[started["runtime"]].clear_up(folder, started, None).has_container:
        raise Problem(f"the container {started['container']} cannot be removed", "see `bpfkit doctor`")


def _terminate(folder: RunFolder, started: Started, patience_s: float | None) -> None:
    def has_ended() -> bool:
        return not processes.is_alive(started["process"])

    _send(started, signal.SIGTERM)
    if patience_s is not None and not _within(patience_s, has_ended):
        with suppress(OSError):  # without this cue to use force, the job only gets its whole grace
            open(f"{folder.control}/hurry", "w").close()
        _send(started, signal.SIGTERM)
    if not _within(started["stop_grace_s"] + _SLACK_S, has_ended):
        _send(started, signal.SIGKILL)


def _send(started: Started, number: signal.Signals) -> None:
    if processes.is_alive(started["process"]):
        RUNTIMES[started["runtime"]].send_signal(started, number)


def _within(seconds: float, has_happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True
