"""Stays beside a job: samples what its conditions are really doing, and clears up when it ends."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress

from bpfkit.host import network, nvidia, processes
from bpfkit.host.base import Json, Problem, caller_uid, read_json, read_text, user_name, write_json
from bpfkit.host.conditions.ledger import Ledger, summary
from bpfkit.host.conditions.tc import foreign_shapers
from bpfkit.host.jobs import containers
from bpfkit.host.jobs.folders import RunFolder

_POLL_S = 0.05
_EARLY_SAMPLES, _EARLY_EVERY_S, _LATER_EVERY_S = 600, 0.5, 2.0
_READINGS = ("bytes", "dropped_bytes", "observed_from", "observed")
_LAST_READINGS_WITHIN_S = 15  # undoing eight GPUs takes dozens of calls of nvidia-smi


class Sampler:
    def __init__(self, folder: RunFolder, gpus: list[Json]) -> None:
        self.folder = folder
        self.uuids = {gpu["uuid"] for gpu in gpus}
        self.last_entries: list[Json] = []
        launch = read_json(f"{folder.control}/launch.json")
        self.has_peers = len(launch["hosts"]) > 1
        self.interface = launch["hosts"][launch["host_index"]]["interface"]

    def sample(self, process: Json | None = None) -> None:
        """Keeps a sample only if the job outlived it: at the job's end, its conditions go by design."""
        entries = [entry for entry in Ledger().in_force() if self._concerns_the_job(entry)]
        sample = {**self._counters(entries), **self._gpus(has_started=process is not None)}
        if process is None:
            sample.update(run=self.folder.run, user=user_name(caller_uid()), shapers=self._foreign_shapers())
            # The job may empty its output folder, and the samples with it.
            write_json(f"{self.folder.control}/conditions.json", {"at_start": sample["conditions"]})
        if process is None or processes.is_alive(process):
            self.last_entries = entries
            self._append(sample)

    def last_sample(self) -> None:
        """Waits for the watchers' last readings, which are taken as they undo the run's conditions."""
        ended_at = time.time()
        while True:
            ledger = Ledger()
            latest = {_key(entry): entry for entry in ledger.ended + ledger.entries}
            entries = [latest.get(_key(entry), entry) for entry in self.last_entries]
            awaited = any(self._has_more_to_say(entry, ended_at) for entry in entries)
            if not awaited or time.time() > ended_at + _LAST_READINGS_WITHIN_S:
                held = [entry for entry in entries if not _was_cut_short(entry, ended_at)]
                return self._append({**self._counters(held), "time": ended_at, "last": True})
            time.sleep(_POLL_S)

    def _has_more_to_say(self, entry: Json, ended_at: float) -> bool:
        stale_count = entry.get("bytes") is not None and entry["observed"] < ended_at
        return "ended" not in entry and (entry["run"] == self.folder.run or stale_count)

    def _concerns_the_job(self, entry: Json) -> bool:
        on_a_gpu = entry["kind"].startswith("gpu_")
        return not on_a_gpu or (entry["resource"] in self.uuids and entry["kind"] != "gpu_persistence")

    def _counters(self, entries: list[Json]) -> Json:
        return {
            "time": time.time(),
            "sent_bytes": network.total_bytes("tx"),
            "received_bytes": network.total_bytes("rx"),
            "rdma_bytes": network.rdma_sent_bytes(),
            "data_interface": {
                "sent_bytes": network.total_bytes("tx", self.interface),
                "received_bytes": network.total_bytes("rx", self.interface),
            },
            "nfs": network.nfs_bytes(),
            "conditions": [{**summary(e), **{key: e.get(key) for key in _READINGS}} for e in entries],
        }

    def _foreign_shapers(self) -> list[str]:
        """Limits that somebody set on the data interface without bpfkit."""
        if self.has_peers:
            with suppress(Problem):  # a job needs no working tc
                return [f"{kind} on {self.interface}" for kind in foreign_shapers(self.interface)]
        return []

    def _gpus(self, has_started: bool) -> Json:
        if not self.uuids:
            return {}
        try:
            gpus = [gpu for gpu in nvidia.gpus() if gpu["uuid"] in self.uuids]
            users = nvidia.users_of(gpus)
        except Problem as problem:
            return {"gpu_fault": str(problem)}
        # Where the host is itself a container, the driver's process ids mean nothing: not even the job's own.
        if has_started and all(user["uid"] is None for user in users):
            users = []
        kept = ("index", "clock_mhz", "power_w", "utilization_pct", "throttle")
        return {
            "gpus": [{key: gpu[key] for key in kept} for gpu in gpus],
            "strangers": [user for user in users if user["run"] != self.folder.run],
        }

    def _append(self, sample: Json) -> None:
        with open(f"{self.folder.out}/samples.jsonl", "a") as file:
            file.write(json.dumps(sample) + "\n")


def _key(entry: Json) -> tuple[str, str, str]:
    return entry["change"], entry["kind"], entry["resource"]


def _was_cut_short(entry: Json, job_ended_at: float) -> bool:
    return entry.get("why") in ("it was reset", "its time was up") and entry["ended"] < job_ended_at - _POLL_S


def start(sampler: Sampler, started: Json) -> Json:
    return processes.identify(processes.detach(lambda: _monitor(sampler, started)))


def _monitor(sampler: Sampler, started: Json) -> None:
    taken, due = 0, time.monotonic() + _EARLY_EVERY_S
    while processes.is_alive(started["process"]):
        if time.monotonic() >= due:
            with suppress(Problem, OSError):
                sampler.sample(started["process"])
            taken += 1
            due = time.monotonic() + (_EARLY_EVERY_S if taken < _EARLY_SAMPLES else _LATER_EVERY_S)
        time.sleep(_POLL_S)
    try:
        clear_up(sampler.folder, started)
    finally:
        sampler.last_sample()


def clear_up(folder: RunFolder, started: Json) -> None:
    """Remove what a job leaves, and write its end down if the launcher was killed before it could."""
    ending = read_json(f"{folder.out}/exit.json")
    container = started["container"]
    state: Json = {}
    if container and (not ending or ending["exit_code"]):
        with suppress(Problem):
            state = containers.container_state(container)
            state["log"] = containers.last_output(container)
    if container:
        containers.remove(container)
    elif not ending:
        _kill_abandoned_ranks(folder)
    if not ending:
        stopped = os.path.exists(folder.cancelled_file)
        ending = {"exit_code": state.get("ExitCode") or 137, "reason": "stopped" if stopped else "killed"}
    if state.get("OOMKilled"):
        ending["out_of_memory"] = True
    write_json(f"{folder.out}/exit.json", {"time": time.time(), **ending}, 0o644)
    if state.get("log"):
        with open(f"{folder.out}/launcher.log", "a") as log:
            log.write(state["log"] + "\n")


def _kill_abandoned_ranks(folder: RunFolder) -> None:
    for group in json.loads(read_text(f"{folder.control}/groups.json") or "[]"):
        if (
            processes.run_of(group) == folder.run or processes.owner_of(group) is None
        ):  # else its id was reused
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
