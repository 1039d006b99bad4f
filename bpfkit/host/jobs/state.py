"""How a job is doing, and its logs."""

from __future__ import annotations

import json
import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.excerpt import excerpt_of_file
from bpfkit.common.files import list_folder, read_json, read_json_lines
from bpfkit.host import channel, processes
from bpfkit.host.conditions.info import conditions_in_force
from bpfkit.host.jobs.folders import RunFolder, live_runs
from bpfkit.host.jobs.metrics import output_account
from bpfkit.host.jobs.progress import progress_of
from bpfkit.host.timeline.news import excused_until, news_of
from bpfkit.host.timeline.story import Story
from bpfkit.host.waking import wake_for_run

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.jobs import (
        Ending,
        Failure,
        FailureNote,
        Followed,
        FollowRequest,
        JobState,
        JobStatus,
        LogPiece,
        ManualRank,
        Started,
        StatusRequest,
    )
    from bpfkit.protocol.samples import Sample
    from bpfkit.protocol.timeline import Cue

KILLED = 137
TERMINATED = 143
ABSENT: JobState = {
    "state": "absent",
    "exit_code": None,
    "reason": None,
    "rebooted": False,
    "started": None,
    "ended": None,
    "step": None,
    "failure": None,
    "preemptible": False,
    "manual": [],
    "timed_out": False,
    "progress": [],
    "notices": [],
    "sighting": None,
}

_LOOK_EVERY_S = 0.5
_PIECE_BYTES = 1 << 20
_MOST_NEWS = 100
_CUE = re.compile(rb'"cue": (\d+)')


def job_status(host: HostSettings, request: StatusRequest) -> JobStatus:
    """Tell of one run; with none named, of the user's latest that is still running here."""
    folders = [RunFolder(host, request["run"])] if request["run"] else live_runs(host)
    if not folders:
        return {"run": None, **ABSENT, "conditions": conditions_in_force()}
    return {"run": folders[-1].run, **state_of(folders[-1]), "conditions": conditions_in_force()}


def follow_job(host: HostSettings, request: FollowRequest) -> Followed:
    """Wait up to `wait_s` for the job to end or fail, and send the `logs` from their `offsets`."""
    folder, pattern = RunFolder(host, request["run"]), request.get("logs")
    offsets = dict(request.get("offsets", {}))
    deadline = time.monotonic() + request["wait_s"]
    if started := folder.started():
        wake_for_run(folder, started)
    had_failed = os.path.exists(folder.failure_file)
    while True:
        awaited = folder.live_process()
        settled = awaited is None
        if pattern:
            is_last = settled or not request["wait_s"]
            _send_logs(folder, pattern, offsets, until=None if is_last else deadline)
        left_s = deadline - time.monotonic()
        if awaited is None or left_s <= 0 or os.path.exists(folder.failure_file) != had_failed:
            return {**state_of(folder), "settled": settled}
        processes.pause_while_alive(awaited, min(left_s, _LOOK_EVERY_S))


def state_of(folder: RunFolder) -> JobState:
    started = folder.started()
    if not started:
        return ABSENT
    running = processes.is_alive(started["process"])
    vanished = not running and folder.is_settled() and not os.path.exists(folder.exit_file)
    ending = None if running else folder.ending()
    if vanished:
        ending = _last_sign_of_life(folder, started)
    last_line = _last_lines(f"{folder.out}/rank{min(started['ranks'], default=0)}.steps.jsonl", 1)
    step = re.search(r'"step": ?(\d+)', last_line)
    manual: list[ManualRank] = (read_json(f"{folder.out}/manual.json") or {}).get("ranks", [])
    state: JobState = {
        **ABSENT,
        "state": "running",
        "rebooted": _has_rebooted_since(started) and not _ended_by_itself(ending),
        "started": started["time"],
        "step": read_json(f"{folder.control}/progress.json") or (int(step[1]) if step else None),
        "failure": _failure(folder, ending, vanished),
        "preemptible": os.path.exists(f"{folder.out}/preemptible"),
        "manual": manual,
        "timed_out": bool(ending and ending.get("timed_out")),
        "notices": folder.notices(),
        "sighting": read_json(f"{folder.control}/target.json"),
        "output": output_account(folder),
    }
    excused = -math.inf
    if document := os.path.exists(folder.timeline_file) and folder.launch_document():
        story = _story_without_trace(folder, document["cues"])
        state["news"] = news_of(story, document["restart"])[-_MOST_NEWS:]
        excused = excused_until(story, document["restart"])
    if running:
        state["progress"] = progress_of(folder, time.time(), excused)
    elif ending and "since" in ending:
        state["progress"] = progress_of(folder, ending["since"], excused)
    if ending:
        state.update({"exit_code": ending["exit_code"], "reason": ending["reason"], "ended": ending["time"]})
    elif not running:  # the monitor has yet to write it down
        state.update({"exit_code": KILLED, "reason": "killed"})
    if not running:
        state["state"] = "exited"
    return state


def _story_without_trace(folder: RunFolder, cues: Sequence[Cue]) -> Story:
    """A trace may change the rate many times a second, which is no news, and too much to parse each time."""
    traced = {b"%d" % index for index, cue in enumerate(cues) if cue["source"] == "trace"}
    lines = []
    with suppress(OSError), open(folder.timeline_file, "rb") as file:
        for line in file:
            cue = _CUE.search(line)
            if line.endswith(b"\n") and not (cue and cue[1] in traced):
                lines.append(json.loads(line))
    return Story.of(folder.host["name"], cues, lines)


def _last_sign_of_life(folder: RunFolder, started: Started) -> Ending:
    """Date the end of a job that nothing outlived."""
    samples: list[Sample] = list(read_json_lines(folder.samples_file))
    return {
        "exit_code": KILLED,
        "reason": "killed",
        "time": samples[-1]["time"] if samples else started["time"],
    }


def _failure(folder: RunFolder, ending: Ending | None, vanished: bool) -> Failure | None:
    note: FailureNote | None = read_json(folder.failure_file)
    if note is None and ending and ending["reason"] in ("killed", "failed"):
        note = {"rank": None, "exit_code": ending["exit_code"], "log": "launcher.log", "time": ending["time"]}
    if note is None:
        return None
    tail = excerpt_of_file(f"{folder.out}/{note['log']}", 20)
    if vanished:
        tail += "\n(it left no record of its end: the host restarted, or its disk is full)"
    return {**note, "tail": tail, "out_of_memory": bool(ending and ending.get("out_of_memory"))}


def _has_rebooted_since(started: Started) -> bool:
    return started["process"]["boot"] != processes.identify(os.getpid())["boot"]


def _ended_by_itself(ending: Ending | None) -> bool:
    # A shutdown's SIGTERM may reach a rank before the launcher, which takes that for a failure.
    return bool(ending and ending["reason"] in ("finished", "failed") and ending["exit_code"] != TERMINATED)


def _send_logs(folder: RunFolder, pattern: str, offsets: dict[str, int], *, until: float | None) -> None:
    """Send all that is new, or whole lines `until` a time: a job may print faster than its reader reads."""
    for name in list_folder(folder.out):
        if re.fullmatch(pattern, name) and os.path.isfile(f"{folder.out}/{name}"):
            offsets[name] = _send_lines(folder, name, offsets.get(name, 0), until)


def _send_lines(folder: RunFolder, name: str, offset: int, until: float | None) -> int:
    """Send a log's new lines, and return the offset that was reached. Half a line waits for its rest."""
    with open(f"{folder.out}/{name}", "rb") as log:
        while True:
            log.seek(offset)
            data = log.read(_PIECE_BYTES)
            end_of_lines = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if end_of_lines or not (until is None or len(data) == _PIECE_BYTES):
                data = data[:end_of_lines]
            if not data:
                return offset
            offset += len(data)
            piece: LogPiece = {"log": name, "offset": offset, "text": data.decode(errors="replace")}
            channel.send_event(piece)
            if until is not None and time.monotonic() > until:
                return offset


def _last_lines(path: str, count: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 400 * count))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""
