"""How a job is doing, and its logs."""

from __future__ import annotations

import os
import re
import time

from bpfkit.host import channel, processes
from bpfkit.host.base import Json, list_folder, read_json, read_json_lines
from bpfkit.host.conditions.ledger import conditions_in_force
from bpfkit.host.jobs.folders import RunFolder, live_runs

_POLL_S = 0.03
_PIECE_BYTES = 1 << 20
_TERMINATED = 143


def state_of(folder: RunFolder) -> Json:
    started = folder.started()
    if not started:
        return {"state": "absent", "exit_code": None}
    running = processes.is_alive(started["process"])
    ending = {} if running else read_json(f"{folder.out}/exit.json")
    vanished = (
        not running and not ending and is_settled(folder) and not os.path.exists(f"{folder.out}/exit.json")
    )
    if vanished:  # nothing outlived the job, so its last sign of life dates the end
        samples = read_json_lines(f"{folder.out}/samples.jsonl")
        ending = {"exit_code": 137, "reason": "killed", "time": (samples or [started])[-1]["time"]}
    failure = read_json(f"{folder.out}/failure.json") or None
    if failure is None and ending.get("reason") in ("killed", "failed"):
        failure = {
            "rank": None,
            "exit_code": ending["exit_code"],
            "log": "launcher.log",
            "time": ending["time"],
        }
    if failure:
        failure["tail"] = _last_lines(f"{folder.out}/{failure['log']}", 20)
        failure["tail"] += (
            "\n(it left no record of its end: the host restarted, or its disk is full)" * vanished
        )
        failure["out_of_memory"] = bool(ending.get("out_of_memory"))
    steps = _last_lines(f"{folder.out}/rank{started['ranks'][0]}.steps.jsonl", 1)
    step = re.search(r'"step": ?(\d+)', steps)
    manual = read_json(f"{folder.out}/manual.json").get("ranks", [])
    return {
        "state": "running" if running else "exited",
        "exit_code": None if running else ending.get("exit_code", 137),
        "reason": None if running else ending.get("reason", "killed"),
        "rebooted": _has_rebooted_since(started) and not _ended_by_itself(ending),
        "started": started["time"],
        "ended": ending.get("time"),
        "step": int(step[1]) if step else None,
        "failure": failure,
        "preemptible": os.path.exists(f"{folder.out}/preemptible"),
        "manual": [{**rank, "env": {**started["env"], **rank["env"]}} for rank in manual],
    }


def _has_rebooted_since(started: Json) -> bool:
    return bool(started["process"]["boot"] != processes.identify(os.getpid())["boot"])


def _ended_by_itself(ending: Json) -> bool:
    """A shutdown's SIGTERM may reach a rank before the launcher, which takes that for a failure."""
    return ending.get("reason") in ("finished", "failed") and ending["exit_code"] != _TERMINATED


def is_settled(folder: RunFolder) -> bool:
    """Whether the job has ended and its monitor has cleared up."""
    started = folder.started()
    return not any(processes.is_alive(started[who]) for who in ("process", "monitor") if who in started)


def job_status(request: Json) -> Json:
    """Of one run; with none named, of the user's latest that is still running here."""
    live = live_runs(request) if not request.get("run") else []
    folder = RunFolder(request) if request.get("run") else live[-1] if live else None
    state = state_of(folder) if folder else {"state": "absent", "exit_code": None}
    return {"run": folder and folder.run, **state, "conditions": conditions_in_force()}


def follow_job(request: Json) -> Json:
    """Waits up to `wait_s` for the job to end or fail, and sends the `logs` from their `offsets`."""
    folder = RunFolder(request)
    offsets = dict(request.get("offsets") or {})
    deadline = time.monotonic() + request.get("wait_s", 0)
    failure_file = f"{folder.out}/failure.json"
    had_failed = os.path.exists(failure_file)
    while True:
        settled = is_settled(folder)
        for name in list_folder(folder.out) if request.get("logs") else []:
            if re.fullmatch(request["logs"], name) and os.path.isfile(f"{folder.out}/{name}"):
                whole = settled or not request.get("wait_s")
                offsets[name] = _send_lines(folder, name, offsets.get(name, 0), to_the_end=whole)
        if settled or time.monotonic() > deadline or os.path.exists(failure_file) != had_failed:
            return {**state_of(folder), "settled": settled}
        time.sleep(_POLL_S)


def _send_lines(folder: RunFolder, name: str, offset: int, to_the_end: bool) -> int:
    with open(f"{folder.out}/{name}", "rb") as log:
        while True:
            log.seek(offset)
            piece = log.read(_PIECE_BYTES)
            whole_lines = piece[: max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1]
            piece = whole_lines or (piece if to_the_end or len(piece) == _PIECE_BYTES else b"")
            if not piece:
                return offset
            offset += len(piece)
            channel.send_event(log=name, offset=offset, text=piece.decode(errors="replace"))


def _last_lines(path: str, count: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 400 * count))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""
