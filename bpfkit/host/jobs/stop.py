"""Ends a job, politely and then by force, and removes a run's files."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import Callable

from bpfkit.host import processes
from bpfkit.host.base import Json, Problem, write_file
from bpfkit.host.jobs import containers, monitor, trees
from bpfkit.host.jobs.folders import RunFolder, store, store_path
from bpfkit.host.jobs.state import is_settled, state_of

_SLACK_S = 10


def stop_job(request: Json) -> Json:
    """Also bars a start that is still on its way. `patience_s` cuts the job's own grace period short."""
    folder = RunFolder(request)
    if request.get("dry_run"):
        running = folder.is_running()
        commands = [f"kill -TERM {folder.started()['process']['pid']}"] if running else []
        return {**state_of(folder), "changed": running, "commands": commands}
    store(request, os.path.relpath(folder.path, store_path(request)))
    with folder.locked():
        write_file(folder.cancelled_file, "")
    started, was_running = folder.started(), folder.is_running()
    if was_running:
        _send(started, signal.SIGTERM)
        patience_s = request.get("patience_s")
        if patience_s is not None and not _within(patience_s, lambda: not folder.is_running()):
            _send(started, signal.SIGTERM)  # the launcher's cue to use force
        if not _within(started["stop_grace_s"] + _SLACK_S, lambda: not folder.is_running()):
            _send(started, signal.SIGKILL)
    if not _within(3 * _SLACK_S, lambda: is_settled(folder)) and folder.is_running():
        raise Problem(f"the job (pid {started['process']['pid']}) does not end, even when killed; see dmesg")
    if started and not os.path.exists(f"{folder.out}/exit.json"):
        monitor.clear_up(folder, started)
    return {**state_of(folder), "changed": was_running}


def signal_job(request: Json) -> Json:
    """Tell a running job to `interrupt` itself, to `preempt` itself, or that its `lease` is renewed."""
    folder = RunFolder(request)
    if folder.is_running() and request["signal"] == "interrupt":
        _send(folder.started(), signal.SIGINT)
    elif folder.is_running():
        write_file(f"{folder.control}/{request['signal']}", "")
    return state_of(folder)


def clean_job(request: Json) -> Json:
    import shutil

    folder = RunFolder(request)
    if folder.is_running():
        raise Problem(f"run {folder.run} is still running; stop it first")
    if not os.path.isdir(folder.path):
        return {"changed": False}
    if not request.get("dry_run"):
        _within(3 * _SLACK_S, lambda: is_settled(folder))
        container = folder.started().get("container")
        if container and not os.path.exists(f"{folder.out}/exit.json"):  # the host went down under it
            containers.remove(container)
        shutil.rmtree(folder.path)
        with suppress(OSError):
            os.rmdir(os.path.dirname(folder.path))
        trees.drop_unused_blobs(request)
    return {"changed": True, "commands": [f"rm -r {folder.path}"]}


def _send(started: Json, number: signal.Signals) -> None:
    if not processes.is_alive(started["process"]):
        return
    try:
        os.kill(started["process"]["pid"], number)
    except ProcessLookupError:
        pass
    except PermissionError:  # Docker remaps its users
        containers.docker("kill", f"--signal={number.name}", started["container"])


def _within(seconds: float, has_happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True
