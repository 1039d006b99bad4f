"""Stays beside a job: samples what its conditions are really doing, and clears up when it ends."""

from __future__ import annotations

import json
import math
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.boot import boot_id
from bpfkit.common.files import write_json
from bpfkit.common.full_disk import when_there_is_room
from bpfkit.errors import Problem
from bpfkit.host import network, nvidia, processes, rdma
from bpfkit.host.conditions.enforce import observe
from bpfkit.host.conditions.info import summary
from bpfkit.host.conditions.kinds import KINDS, kind_named
from bpfkit.host.conditions.kinds.pace import pacing_of
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.conditions.links import is_left_free
from bpfkit.host.cores import CoreMeter
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.state import KILLED
from bpfkit.host.outages import LinkWatch
from bpfkit.host.payload import PayloadMeter, TrafficSplitter
from bpfkit.host.runtimes import RUNTIMES, Remains
from bpfkit.host.users import caller_name
from bpfkit.host.waking import wake_for_run

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import EndCode, Entry
    from bpfkit.protocol.hosts import Gpu, GpuIdentity, GpuUser, ProcessId
    from bpfkit.protocol.jobs import HostPart, Started
    from bpfkit.protocol.samples import CoreSpell, GpuReading, Reading, Sample

_POLL_S = 0.05
_EARLY_SAMPLES = 600
_EARLY_EVERY_S = 0.5
_LATER_EVERY_S = 2.0
# At first the cores are read more often, so that few readings straddle an end of a short run's steps.
_FINE_SAMPLES = 60
_FINE_EVERY_S = 0.1, 0.25  # at least and at most; a slow reading must not leave a short run unseen
_CORE_REST_FACTOR = 100  # a job may have thousands of threads, and reading them takes 1% of a core at most
_LAST_READINGS_WITHIN_S = 15  # undoing a GPU's setting takes three calls of nvidia-smi
_GPU_USERS_EVERY_S = 5.0
_GPU_REST_FACTOR = 2  # nvidia-smi takes a lock in the driver, so it rests twice as long as it ran
_NOT_THE_JOBS_DOING: tuple[EndCode, ...] = ("it was reset", "its time was up")


class Sampler:
    def __init__(
        self,
        folder: RunFolder,
        share: HostPart,
        gpus: list[GpuIdentity],
        hosts: list[HostPart],
        own_conditions: Sequence[Entry] = (),
        spared_ports: Sequence[int] = (),
    ) -> None:
        """The launcher holds `own_conditions`, so no watcher reads them."""
        self.own_conditions = own_conditions
        pacing = pacing_of(own_conditions)
        self.payload_meter = PayloadMeter(pacing, share["address"]) if pacing else None
        self.folder = folder
        self.interface = share["interface"]
        self.uuids = {gpu["uuid"] for gpu in gpus}
        self.has_peers = len(hosts) > 1
        self.other_machines = [host for host in hosts if host["address"] != share["address"]]
        self.last_entries: list[Entry] = []
        self.core_meter = CoreMeter(folder.launch_file)
        self.core_spells: list[CoreSpell] = []  # that are in no sample yet
        self.core_reading_s = 0.0
        self.link_watch = LinkWatch(self.interface, {h["address"]: h["name"] for h in self.other_machines})
        self.splitter = (
            TrafficSplitter(self.interface, share["address"], spared_ports) if self.other_machines else None
        )
        self.split_due = 0.0
        self.counts_throttling = True  # until the driver turns out to be too old
        self.gpus_due = self.gpu_users_due = 0.0
        self.unwritten = b""  # the samples that a full disk has refused so far

    def take_first(self, variables: Mapping[str, str]) -> None:
        """Sample just before the job starts, with these variables."""
        self.last_entries = self._entries()
        sample = self._counters(self.last_entries)
        self._add_split(sample)
        self._add_gpus(sample, has_started=False)
        self.gpus_due = self.gpu_users_due = self.split_due = 0.0  # a first call may be slow only as such
        sample.update({"run": self.folder.run, "user": caller_name(), "shapers": self._imposed_by_others()})
        sample["machine"] = boot_id()
        sample["rdma_offered"] = rdma.offered_adapters(variables)
        # The job may empty its output folder, and the samples with it.
        write_json(self.folder.at_start_file, {"at_start": sample["conditions"]})
        self._add(sample)
        when_there_is_room(self._write)

    def take(self, job: ProcessId) -> None:
        """Sample, and keep that only if the job outlived it: at its end, its conditions go by design."""
        entries = self._entries()
        sample = self._counters(entries)
        if time.monotonic() >= self.split_due:
            self._add_split(sample)
        self._add_gpus(sample, has_started=True)
        if processes.is_alive(job):
            self.last_entries = entries
            self._add(sample)
            self._write()

    def read_cores(self, job: ProcessId) -> float:
        """Add a spell for the next sample, and return how long to rest after that much work."""
        began = time.process_time()
        with suppress(OSError):
            spell = self.core_meter.read(job["pid"])
            if spell and processes.is_alive(job):
                self.core_spells.append(spell)
        # One slow reading means nothing: the first has to examine every process of the host.
        before, self.core_reading_s = self.core_reading_s, time.process_time() - began
        return _CORE_REST_FACTOR * min(before, self.core_reading_s)

    def take_last(self) -> None:
        """Wait for the watchers' last readings, which are taken as they undo the run's conditions."""
        ended_at = time.time()
        while True:
            ledger = Ledger()
            ended = {_key(entry): entry for entry in ledger.ended}
            lasting = {_key(entry): entry for entry in ledger.entries}
            entries, awaited = [], False
            for entry in self.last_entries:
                gone = None if _key(entry) in lasting else ended.get(_key(entry))
                if gone is None:
                    entries.append(lasting.get(_key(entry), entry))
                    awaited |= self._has_more_to_say(entries[-1], ended_at)
                elif gone["why"] not in _NOT_THE_JOBS_DOING or gone["ended"] >= ended_at - _POLL_S:
                    entries.append(gone)
            if not awaited or time.time() > ended_at + _LAST_READINGS_WITHIN_S:
                break
            time.sleep(_POLL_S)
        sample: Sample = {**self._counters(entries), "time": ended_at, "last": True}
        self._add_split(sample)
        self._add(sample)
        when_there_is_room(self._write)

    def _has_more_to_say(self, entry: Entry, ended_at: float) -> bool:
        has_stale_count = entry.get("bytes") is not None and entry["observed"] < ended_at
        return entry["run"] == self.folder.run or has_stale_count

    def _entries(self) -> list[Entry]:
        """List the conditions in force that the job meets."""
        found = []
        for entry in Ledger().in_force():
            kind = kind_named(entry["kind"])
            if entry.get("lifted") and entry["run"] != self.folder.run:
                continue
            if not kind.is_auxiliary and (kind.scope != "gpu" or entry["resource"] in self.uuids):
                found.append(entry)
        return found

    def _counters(self, entries: Sequence[Entry]) -> Sample:
        for entry in self.own_conditions:
            observe(entry)
        total = network.traffic()
        sample: Sample = {
            "time": time.time(),
            "sent_bytes": total["sent_bytes"],
            "received_bytes": total["received_bytes"],
            "rdma_bytes": network.rdma_sent_bytes(),
            "data_interface": network.traffic(self.interface),
            "nfs": network.nfs_bytes(),
            "conditions": list(map(self._reading, [*entries, *self.own_conditions])),
        }
        if self.payload_meter:
            sample["payload"] = self.payload_meter.read()
        if self.other_machines:
            sample["links"] = self.link_watch.read(self.core_meter.family)
        return sample

    def _reading(self, entry: Entry) -> Reading:
        kind = kind_named(entry["kind"])
        free = [host for host in self.other_machines if not kind.covers(entry["setting"], host["address"])]
        own_site = [host["name"] for host in free if is_left_free(entry["setting"], host["address"])]
        reading: Reading = {
            **summary(entry),
            "bytes": entry.get("bytes"),
            "dropped_bytes": entry.get("dropped_bytes"),
            "held_back": entry.get("held_back"),
            "delayed": entry.get("delayed"),
            "paced": entry.get("paced"),
            "observed_from": entry.get("observed_from"),
            "observed": entry.get("observed"),
            "free_links": [host["name"] for host in free if host["name"] not in own_site],
            "own_site": own_site,
            "turn": entry.get("turn") if entry["run"] == self.folder.run else None,
        }
        if entry.get("lifted"):
            reading["value"], reading["read_back"] = 0, None
        return reading

    def _imposed_by_others(self) -> list[str]:
        found = []
        if self.has_peers:
            for kind in KINDS:
                with suppress(Problem):  # a job needs no working tc
                    found += kind.imposed_by_others(self.interface)
        return found

    def _add_split(self, sample: Sample) -> None:
        if self.splitter:
            began = time.process_time()
            sample["split"] = self.splitter.read(self.core_meter.family)
            self.split_due = time.monotonic() + _CORE_REST_FACTOR * (time.process_time() - began)

    def _add_gpus(self, sample: Sample, *, has_started: bool) -> None:
        began = time.monotonic()
        if not self.uuids or began < self.gpus_due:
            return
        try:
            found = self._read_gpus(is_set=any("gpu" in seen for seen in sample["conditions"]))
            sample["gpus_read"] = time.time()
            if began >= self.gpu_users_due:
                sample["strangers"] = self._strangers([gpu for gpu, _ in found], has_started)
                self.gpu_users_due = time.monotonic() + _GPU_USERS_EVERY_S
        except Problem as problem:
            sample["gpu_fault"] = str(problem)
            return
        sample["gpus"] = [_gpu_reading(gpu, throttled_s) for gpu, throttled_s in found]
        ended = time.monotonic()
        self.gpus_due = ended + min(_GPU_REST_FACTOR * (ended - began), _GPU_USERS_EVERY_S)

    def _read_gpus(self, *, is_set: bool) -> list[tuple[Gpu, float | None]]:
        if is_set and self.counts_throttling:
            try:
                return [found for found in nvidia.gpus_with_throttled_s() if found[0]["uuid"] in self.uuids]
            except nvidia.UnknownField:
                self.counts_throttling = False
        return [(gpu, None) for gpu in nvidia.gpus() if gpu["uuid"] in self.uuids]

    def _strangers(self, gpus: list[Gpu], has_started: bool) -> list[GpuUser]:
        users = nvidia.occupants(gpus)
        # Where the host is itself a container, the driver's process ids mean nothing: not even the job's own.
        if has_started and all(user["uid"] is None for user in users):
            return []
        return [user for user in users if user["run"] != self.folder.run]

    def _add(self, sample: Sample) -> None:
        self.unwritten += json.dumps({**sample, "core_spells": self.core_spells}).encode() + b"\n"
        self.core_spells = []

    def _write(self) -> None:
        with open(self.folder.samples_file, "ab", buffering=0) as file:
            while self.unwritten:
                self.unwritten = self.unwritten[file.write(self.unwritten) :]


def _gpu_reading(gpu: Gpu, throttled_s: float | None) -> GpuReading:
    reading: GpuReading = {
        "index": gpu["index"],
        "clock_mhz": gpu["clock_mhz"],
        "power_w": gpu["power_w"],
        "utilization_pct": gpu["utilization_pct"],
        "throttle": gpu["throttle"],
    }
    if throttled_s is not None:
        reading["throttled_s"] = throttled_s
    return reading


def _key(entry: Entry) -> tuple[str, str, str]:
    return entry["change"], entry["kind"], entry["resource"]


def start(sampler: Sampler, started: Started) -> ProcessId:
    return processes.identify(processes.detach(lambda: _monitor(sampler, started)))


def _monitor(sampler: Sampler, started: Started) -> None:
    taken, every_s = 0, _EARLY_EVERY_S
    due, cores_due = time.monotonic() + every_s, 0.0
    while processes.is_alive(started["process"]):
        if time.monotonic() >= cores_due:
            rest_s = sampler.read_cores(started["process"])
            least_s, most_s = _FINE_EVERY_S if taken < _FINE_SAMPLES else (every_s, math.inf)
            cores_due = time.monotonic() + min(max(rest_s, least_s), most_s)
        if time.monotonic() >= due:
            wake_for_run(sampler.folder, started)
            with suppress(Problem, OSError):
                sampler.take(started["process"])
            taken += 1
            every_s = _EARLY_EVERY_S if taken < _EARLY_SAMPLES else _LATER_EVERY_S
            # An even beat could read the GPUs' power at the same point of every step.
            due = time.monotonic() + every_s * (random.uniform(0.8, 1.2) if sampler.uuids else 1)
        processes.pause_while_alive(started["process"], max(min(due, cores_due) - time.monotonic(), 0))
    try:
        clear_up(sampler.folder, started)
    finally:
        sampler.take_last()


def clear_up(folder: RunFolder, started: Started) -> None:
    """Remove what a job leaves, and write its end down if the launcher was killed before it could."""
    ending, now = folder.ending(), time.time()
    was_stopped = os.path.exists(folder.cancelled_file)  # asked first, as a stop soon follows any failure
    with suppress(OSError, Problem):
        _forget_secrets(folder)
    runtime = RUNTIMES[started["runtime"]]
    remains = Remains() if folder.host.get("is_deputy") else runtime.clear_up(folder, started, ending)
    if ending is None:
        ending = {
            "exit_code": remains.exit_code or KILLED,
            "reason": "stopped" if was_stopped else "killed",
            "time": now,
        }
    if remains.has_container:
        ending["container_remains"] = True
    if remains.out_of_memory:
        ending["out_of_memory"] = True
    write_json(folder.exit_file, ending, 0o644)
    if remains.log:
        with open(f"{folder.out}/launcher.log", "a") as log:
            log.write(remains.log + "\n")


def _forget_secrets(folder: RunFolder) -> None:
    """Take the job's variables and commands out of the files that outlive it."""
    with folder.locked():
        if started := folder.started():
            write_json(folder.started_file, {**started, "env": {}, "network_variables": {}})
        if document := folder.launch_document():
            if profiler := document["profiler"]:  # its placeholders tell which steps it has slowed
                variables = profiler.get("env", {}).items()
                profiler["env"] = {name: "".join(re.findall(r"\{\w+\}", value)) for name, value in variables}
            emptied: dict[str, object] = {"command": [], "background": [], "roles": [], "mpi_key": None}
            write_json(folder.launch_file, {**document, **emptied, "channel_secret": None})
        with suppress(FileNotFoundError):
            os.unlink(f"{folder.out}/manual.json")
