"""Where a user's runs live on a host."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, make_folder, own_folder, read_if_there, read_json
from bpfkit.errors import BadInput
from bpfkit.host import locks, processes
from bpfkit.host.users import caller_name, caller_uid

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, ProcessId
    from bpfkit.protocol.jobs import Ending, LaunchDocument, Started


def store_path(host: HostSettings) -> str:
    """Name the user's private store. It is not in their home: that is often NFS, which distorts timing."""
    chosen = host.get("dir") or "/var/tmp"
    if chosen.startswith("~/"):
        chosen = f"~{caller_name()}{chosen[1:]}"
    return os.path.join(os.path.expanduser(chosen), f"bpfkit-{caller_uid()}")


def store(host: HostSettings, *names: str) -> str:
    """Make a folder in the user's private store, unless it is there."""
    path = os.path.join(own_folder(store_path(host), 0o700), *names)
    make_folder(path)
    return path


class RunFolder:
    """One run's files on this host."""

    def __init__(self, host: HostSettings, run: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", run):
            raise BadInput(f"{run!r} is not the id of a run")
        root = store_path(host)
        if os.path.lexists(root) and os.geteuid() == caller_uid():
            own_folder(root, 0o700)
        self.host = host
        self.run = run
        # The host's name is part of it, in case several hosts share the store.
        self.path = os.path.join(root, "runs", run, host["name"])
        self.out = f"{self.path}/out"  # what `collect` brings back
        self.control = f"{self.path}/control"  # what bpfkit tells the job
        self.work = f"{self.path}/work"  # its code
        self.checkpoint = f"{self.path}/checkpoint"
        self.outbox = f"{self.path}/outbox"  # the checkpoint's new files, for the queue to fetch
        self.started_file = f"{self.path}/started.json"
        self.laid_out_file = f"{self.path}/laid-out"  # as old as the copy of the code
        self.cancelled_file = f"{self.path}/cancelled"
        self._notices_file = f"{self.path}/notices"
        self.launch_file = f"{self.control}/launch.json"
        self.at_start_file = f"{self.control}/conditions.json"
        self.exit_file = f"{self.out}/exit.json"
        self.failure_file = f"{self.out}/failure.json"
        self.samples_file = f"{self.out}/samples.jsonl"
        self.timeline_file = f"{self.out}/timeline.jsonl"

    def make(self) -> None:
        store(self.host, "runs", self.run, self.host["name"])

    def started(self) -> Started | None:
        started: Started | None = read_json(self.started_file)
        if started and self.host.get("is_deputy"):  # its processes and container were on another machine
            return {**started, "process": processes.nobody(), "monitor": None, "container": None}
        return started

    def launch_document(self) -> LaunchDocument | None:
        document: LaunchDocument | None = read_json(self.launch_file)
        return document

    def ending(self) -> Ending | None:
        ending: Ending | None = read_json(self.exit_file)
        return ending

    def running(self) -> Started | None:
        """Tell how the job was started, if its launcher is still alive."""
        started = self.started()
        return started if started and processes.is_alive(started["process"]) else None

    def live_process(self) -> ProcessId | None:
        """Give the launcher while it lives, and then the monitor."""
        started = self.started()
        ours = (started["process"], started.get("monitor")) if started else ()
        return next(filter(processes.is_alive, filter(None, ours)), None)

    def is_settled(self) -> bool:
        """Tell whether the job has ended and its monitor has cleared up."""
        return self.live_process() is None

    def locked(self) -> AbstractContextManager[None]:
        """Keep a start and a stop from passing each other."""
        return locks.holding(f"{self.path}/lock")

    def notices(self) -> list[str]:
        return read_if_there(self._notices_file).splitlines()

    def add_notice(self, text: str) -> None:
        """Leave word for whoever follows the run."""
        with suppress(OSError), open(self._notices_file, "a") as file:
            file.write(text + "\n")

    def numbered(self, role: str, suffix: str) -> dict[int, str]:
        """Find the output files that are named like rank3.log, by their numbers."""
        matches = (re.fullmatch(rf"{role}(\d+){re.escape(suffix)}", name) for name in list_folder(self.out))
        return dict(sorted((int(found[1]), f"{self.out}/{found[0]}") for found in matches if found))


def live_runs(host: HostSettings) -> list[RunFolder]:
    folders = (RunFolder(host, run) for run in list_folder(f"{store_path(host)}/runs"))
    return [folder for folder in folders if folder.running()]
