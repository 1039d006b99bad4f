"""Runs the user's command, on the host or inside a run, and sends its output as it comes."""

from __future__ import annotations

import codecs
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.errors import Problem
from bpfkit.host import channel, processes
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.runtimes import RUNTIMES, Entering, Place

if TYPE_CHECKING:
    from bpfkit.protocol.admin import Executed, ExecuteRequest, OutputPiece, Stream
    from bpfkit.protocol.hosts import HostSettings

TIMED_OUT = 124  # as timeout(1) has it
_MARK = "BPFKIT_EXEC"
_POLL_S = 0.1
_PIECE_BYTES = 1 << 16


def inside_run(host: HostSettings, run: str, how: Entering) -> Place:
    started = RunFolder(host, run).running()
    if not started:
        raise Problem(f"run {run} is not running here", "see `bpfkit status`, or leave --run out")
    return RUNTIMES[started["runtime"]].enter(started["container"], started["workdir"], started["env"], how)


def execute(host: HostSettings, request: ExecuteRequest) -> Executed:
    mark = os.urandom(8).hex()
    place = Place()
    if request["run"]:
        place = inside_run(host, request["run"], Entering(as_root=request["sudo"], passed_on=[_MARK]))
    if request["dry_run"]:
        line = shlex.join([*place.prefix, *request["command"]])
        return {
            "exit_code": None,
            "cut_short": None,
            "commands": [f"sudo {line}" if request["sudo"] else line],
        }
    # Through sh, so that a missing program is exit code 127 in a container and outside alike.
    command = subprocess.Popen(
        [*place.prefix, "sh", "-c", 'exec "$@"', "bpfkit", *request["command"]],
        cwd=place.folder,
        env={**os.environ, **place.env, _MARK: mark},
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
    """Send a command's output on, and tell whether it ended in time.

    What it left in the background may hold the pipes, and is not waited for.
    """
    pipes: dict[Stream, IO[bytes] | None] = {"stdout": command.stdout, "stderr": command.stderr}
    streams = {
        pipe.fileno(): (name, codecs.getincrementaldecoder("utf-8")("replace"))
        for name, pipe in pipes.items()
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
            event: OutputPiece = {"stream": name, "text": decoder.decode(piece, final=not piece)}
            channel.send_event(event)
            if not piece:
                del streams[descriptor]
        if had_ended:
            return True
        if not streams:
            with suppress(subprocess.TimeoutExpired):
                command.wait(_POLL_S)
    return False


def _kill(command: subprocess.Popen[bytes], mark: str) -> None:
    """Kill it by its group and by its mark: what runs in a container is no child of ours."""
    processes.kill_session(processes.identify(command.pid))  # Apptainer's FUSE server has its own group
    with suppress(OSError):
        os.killpg(command.pid, signal.SIGKILL)
    for pid in filter(str.isdigit, list_folder("/proc")):
        if f"{_MARK}={mark}" in read_if_there(f"/proc/{pid}/environ").split("\0"):
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)
