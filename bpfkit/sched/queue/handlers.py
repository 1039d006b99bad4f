"""What clients can ask of the queue, and who may ask it."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from typing import IO, Annotated, NamedTuple

from msgspec import Meta, Struct

from bpfkit.common import record
from bpfkit.config.text import suggestion
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.logs import Transcript, read_logs
from bpfkit.runs.run import Run
from bpfkit.sched.demand import can_ever_run
from bpfkit.sched.queue import history, snapshot, views
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.queue.planner import capacity_of
from bpfkit.sched.queue.scheduler import Scheduler
from bpfkit.sched.queue.store import Standing
from bpfkit.sched.queue.submission import Submission

log = logging.getLogger(__name__)

JobId = Annotated[int, Meta(ge=0, lt=1 << 62)]
_RECENT = 50


class Caller(NamedTuple):
    uid: int
    user: str
    # Tells the client to send its files, and returns the stream that they come on.
    ask_for_files: Callable[[], IO[bytes]]

    @property
    def is_operator(self) -> bool:
        return self.uid in (0, os.geteuid())


class Request(Struct, kw_only=True, tag_field="verb", tag=str.lower, forbid_unknown_fields=True):
    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        raise NotImplementedError


class Submit(Request):
    submission: Submission
    files: dict[str, snapshot.File] | None = None
    dry_run: bool = False

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        self.submission.check()
        snapshot.check(self.files or {})
        entry = QueueEntry(
            uid=caller.uid, user=caller.user, submitted=time.time(), submission=self.submission
        )
        with queue.changed:
            if not caller.is_operator:
                runtimes = {machine.host.runtime for machine in queue.pool.machines.values()}
                self.submission.check_for_guest(in_docker="docker" in runtimes)
            _check_fits(queue, entry)
            if self.dry_run:
                return {**views.job(queue, entry), "id": None}
        if self.files is None:
            return _enter(queue, entry)
        with queue.snapshots.receive(self.files, caller.ask_for_files()) as draft, queue.changed:
            entry.code = queue.snapshots.keep(draft)
            return _enter(queue, entry)


class Ls(Request):
    ids: tuple[JobId, ...] = ()
    everything: bool = False

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        with queue.changed:
            entries = _find(queue, self.ids) if self.ids else queue.entries.values()
            jobs = {entry.id: views.job(queue, entry) for entry in entries}
            hosts = views.hosts(queue)
        # Outside the lock, as there may be many. A job that has ended meanwhile is listed as it was.
        for entry in [] if self.ids else queue.store.ended(None if self.everything else _RECENT):
            jobs.setdefault(entry.id, views.job(queue, entry))
        return {"jobs": [jobs[job_id] for job_id in sorted(jobs)], "hosts": hosts, "fault": queue.fault}


class Cancel(Request):
    ids: tuple[JobId, ...]
    dry_run: bool = False

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        with queue.changed:
            entries = _find(queue, self.ids)
            for entry in entries:
                if caller.uid != entry.uid and not caller.is_operator:
                    raise BpfkitError(
                        f"job {entry.id} is {entry.user}'s; "
                        "only they and the account that serves may cancel it"
                    )
            for entry in entries:
                if entry.outcome is None and entry.cancelled_by is None and not self.dry_run:
                    queue.cancel(entry, caller.user)
            return {"jobs": [views.job(queue, entry) for entry in entries]}


class Logs(Request):
    id: JobId
    rank: int | None = None

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        with queue.changed:
            [entry] = _find(queue, [self.id])
            attempts = [(past.run, past.phase == "over", past.hosts) for past in entry.attempts]
        logs = []
        for name, is_collected, hosts in attempts:
            path, transcript = queue.folder.runs / name, Transcript()
            if is_collected:
                for file in path.glob(f"hosts/*/{'*' if self.rank is None else f'rank{self.rank}'}.log"):
                    if not file.name.startswith("nccl."):
                        transcript.log(file.parent.name, file.name, file.read_text(errors="replace"))
            elif (path / record.FILE_NAME).exists() and "ranks" in (run := Run.open(path)).record["hosts"][0]:
                with Cluster(run.inventory(queue.pool.inventory(hosts))) as cluster:
                    read_logs(cluster, run, transcript, self.rank, keep_on=False)
            logs += [{"run": name, **found} for found in transcript.logs()]
        return {"logs": logs}


class History(Request):
    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        trace = history.trace_of(queue.store.everything())
        return {"jobs": [job._asdict() for job in trace.jobs], "skipped": trace.skipped, "notes": trace.notes}


class Join(Request):
    hosts: tuple[str, ...]
    dry_run: bool = False

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        _require_operator(caller, "add hosts")
        found = [queue.pool.directory.look_up(name) for name in self.hosts]
        with queue.changed:
            for host in [] if self.dry_run else found:
                queue.pool.machines.setdefault(host.name, Machine(host)).host = host
                queue.pool.doubt(host.name)
                _set_standing(queue, host.name, "joined")
            return {"hosts": [host for host in views.hosts(queue) if host["host"] in self.hosts]}


class Drain(Request):
    hosts: tuple[str, ...]
    now: bool = False
    dry_run: bool = False

    def answer(self, queue: Scheduler, caller: Caller) -> Json:
        _require_operator(caller, "drain hosts")
        with queue.changed:
            known = queue.pool.machines
            for name in self.hosts:
                if name not in known:
                    raise InputError(f"{name} is not one of the queue's hosts. {suggestion(name, known)}")
            for name in [] if self.dry_run else self.hosts:
                _set_standing(queue, name, "evacuated" if self.now else "drained")
            return {"hosts": [host for host in views.hosts(queue) if host["host"] in self.hosts]}


AnyRequest = Submit | Ls | Cancel | Logs | History | Join | Drain


def _enter(queue: Scheduler, entry: QueueEntry) -> Json:
    with queue.changed:
        entry.submitted = time.time()
        queue.add(entry)
        return views.job(queue, entry)


def _check_fits(queue: Scheduler, entry: QueueEntry) -> None:
    """Against all hosts, also those that are drained or down. One that never answered may be any size."""
    wish, models, machines = entry.submission, queue.planner.models, queue.pool.machines.values()
    if wish.model is not None and wish.model not in models:
        raise InputError(f"the queue knows no model {wish.model!r}. {suggestion(wish.model, models)}")
    cluster = capacity_of(tuple(machine.whole() for machine in machines))
    job = queue.planner.job_of(entry, entry.submitted, entry.submitted)
    is_size_unknown = any(machine.offer is None and machine.standing == "joined" for machine in machines)
    if job is None or can_ever_run(cluster, job) or is_size_unknown:
        return
    if wish.gpus > cluster.gpus:
        raise InputError(
            f"the job can never run: it asks for {wish.gpus} GPUs, and the queue has {cluster.gpus}"
        )
    raise InputError(
        "the job can never run: the hosts cannot give that many cores or that much memory with each GPU "
        f"(the fair share is {cluster.least_cores:.3g} cores and {cluster.least_memory_gb:.3g} GiB)"
    )


def _find(queue: Scheduler, ids: Iterable[int]) -> list[QueueEntry]:
    entries = {job_id: queue.entries.get(job_id) or queue.store.find(job_id) for job_id in ids}
    for job_id, entry in entries.items():
        if entry is None:
            raise InputError(f"there is no job {job_id}; see `bpfkit queue ls --all`")
    return [entry for entry in entries.values() if entry is not None]


def _set_standing(queue: Scheduler, name: str, standing: Standing) -> None:
    queue.store.set_standing(name, standing)
    queue.pool.machines[name].standing = standing
    log.info("%s: %s", name, standing)
    queue.changed.notify()


def _require_operator(caller: Caller, to: str) -> None:
    if not caller.is_operator:
        raise BpfkitError(f"only the account that serves may {to}")
