"""A queued job's logs, of all its runs: from the hosts while a run is there, and else as collected."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from bpfkit.errors import HostsError
from bpfkit.records import record
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.connections import inventory_of
from bpfkit.runs.listener import Listener
from bpfkit.runs.logs import read_collected, read_logs
from bpfkit.sched.queue.entries import JobAttempt, QueueEntry
from bpfkit.sched.queue.messages import LogsPart
from bpfkit.sched.queue.scheduler import Scheduler

_LOOK_AGAIN_S = 0.3


class JobLogs(Listener):
    """Sends the logs piece by piece. While `keeps_following` says so, it waits for more."""

    def __init__(
        self,
        queue: Scheduler,
        rank: int | None,
        send: Callable[[LogsPart], None],
        keeps_following: Callable[[], bool] = lambda: False,
    ) -> None:
        self._queue = queue
        self._rank = rank
        self._send = send
        self._keeps_following = keeps_following
        self._sending = threading.Lock()  # each host has a thread
        self._run_id = ""

    def log(self, host: str, name: str, text: str) -> None:
        with self._sending:
            self._send({"piece": {"run": self._run_id, "host": host, "file": name, "text": text}})

    def note(self, text: str) -> None:
        with self._sending:
            self._send({"note": text})

    def send_all(self, entry: QueueEntry) -> None:
        sent = 0
        while True:
            with self._queue.changed:
                attempt = entry.attempts[sent] if sent < len(entry.attempts) else None
                is_ready = attempt is not None and attempt.phase != "starting"
                has_ended = entry.outcome is not None
            if attempt and is_ready:
                self._send_run(attempt)
                sent += 1
            elif not has_ended and self._keeps_following():
                time.sleep(_LOOK_AGAIN_S)
            else:
                return

    def _send_run(self, attempt: JobAttempt) -> None:
        self._run_id = attempt.run
        path = self._queue.folder.runs / attempt.run
        if attempt.phase == "over":
            for folder in sorted(path.glob("hosts/*")):
                read_collected(folder, self, self._rank)
        elif (path / record.FILE_NAME).exists():
            self._send_from_hosts(path, attempt.hosts)

    def _send_from_hosts(self, path: Path, hosts: list[str]) -> None:
        run, follows = Run.open(path), self._keeps_following()
        if not run.has_started:
            return
        with Cluster(inventory_of(run, self._queue.pool.inventory(hosts))) as cluster:
            try:
                read_logs(cluster, run, self, self._rank, follows, lambda: not self._keeps_following())
            except HostsError as error:
                if not follows:
                    raise
                self.note(str(error))  # the job may go on elsewhere
