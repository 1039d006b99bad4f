"""Runs the user's command, on the host or inside a run, and sends its output as it comes."""

from __future__ import annotations

import codecs
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from bpfkit.host import channel
from bpfkit.host.base import Command, Json, Problem, list_folder, read_text, require
from bpfkit.host.jobs.folders import RunFolder

TIMED_OUT = 124  # as timeout(1) has it
_MARK = "BPFKIT_EXEC"
_POLL_S = 0.1
_PIECE_BYTES = 1 << 16


class Place(NamedTuple):
    """Where a command runs: the words in front of it, its folder and its added variables."""

    prefix: list[str]
    folder: str | None
    env: dict[str, str]


def inside_run(request: Json, docker_options: list[str]) -> Place:
    folder = RunFolder(request)
    if not folder.is_running():
        raise Problem(f"run {folder.run} is not running here; see `bpfkit status`, or leave --run out")
    started = folder.started()
    if started["container"]:
        return Place([require("docker"), "exec", *docker_options, started["container"]], None, {})
    return Place([], started["workdir"], started["env"])


def execute(request: Json) -> Json:
    mark = f"{_MARK}={os.urandom(8).hex()}"
    as_root = ["--user=0:0"] if request["sudo"] else []
    place = inside_run(request, [f"--env={_MARK}", *as_root]) if request["run"] else Place([], None, {})
    if request["dry_run"]:
        sudo = ["sudo"] if request["sudo"] else []
        return {"commands": [str(Command([*sudo, *place.prefix, *request["command"]]))]}
    # Through sh, so that a missing program is exit code 127 in a container and outside alike.
    command = subprocess.Popen(
        [*place.prefix, "sh", "-c", 'exec "$@"', "bpfkit", *request["command"]],
        cwd=place.folder,
        env={**os.environ, **place.env, _MARK: mark.partition("=")[2]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    ended = False
    with command:
        try:
            ended = _relay(command, time.monotonic() + (request["timeout_s"] or float("inf")))
        finally:
            if not ended:
                _kill(command, mark)
    if not ended:
        return {
            "exit_code": TIMED_OUT,
            "cut_short": f"killed at its time limit of {request['timeout_s']:g} s",
        }
    code = command.returncode
    return {"exit_code": code if code >= 0 else 128 - code, "cut_short": None}


def _relay(command: subprocess.Popen[bytes], deadline: float) -> bool:
    """Whether it ended in time. What it left in the background may hold the pipes, and is not waited for."""
    streams = {
        pipe.fileno(): (name, codecs.getincrementaldecoder("utf-8")("replace"))
        for name, pipe in (("stdout", command.stdout), ("stderr", command.stderr))
        if pipe
    }
    controller = sys.stdin.fileno()
    while time.monotonic() < deadline:
        had_ended = command.poll() is not None
        ready = select.select([controller, *streams], [], [], 0 if had_ended else _POLL_S)[0]
        if controller in ready:  # it sends nothing while it waits, so this is the end of the connection
            raise Problem("the controller has gone")
        for descriptor in ready:
            name, decoder = streams[descriptor]
            piece = os.read(descriptor, _PIECE_BYTES)  # all that a pipe holds
            channel.send_event(stream=name, text=decoder.decode(piece, final=not piece))
            if not piece:
                del streams[descriptor]
        if had_ended:
            return True
        if not streams:
            with suppress(subprocess.TimeoutExpired):
                command.wait(_POLL_S)
    return False


def _kill(command: subprocess.Popen[bytes], mark: str) -> None:
    """By its mark too: what `docker exec` starts is no child of ours, and outlives its client."""
    with suppress(OSError):
        os.killpg(command.pid, signal.SIGKILL)
    for pid in filter(str.isdigit, list_folder("/proc")):
        if mark in read_text(f"/proc/{pid}/environ").split("\0"):
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)
