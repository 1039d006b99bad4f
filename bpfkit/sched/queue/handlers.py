"""Answers each of the clients' requests, and decides who may make it."""

import logging
import os
import time
from collections.abc import Callable, Collection, Iterable
from typing import IO, NamedTuple

from bpfkit.common.format import counted, format_cores
from bpfkit.common.spelling import suggestion
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.sched.demand import can_ever_run
from bpfkit.sched.queue import history, messages, snapshot, views
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.job_logs import JobLogs
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.queue.planner import capacity_of
from bpfkit.sched.queue.scheduler import Scheduler
from bpfkit.sched.queue.store import Standing
from bpfkit.sched.queue.submission import Submission

log = logging.getLogger(__name__)

_RECENT = 50


class Caller(NamedTuple):
    """The user who sent a request, as the kernel names them."""

    uid: int
    user: str
    # Tells the client to send its files, and returns the stream that they come on.
    ask_for_files: Callable[[], IO[bytes]]
    send: Callable[[messages.LogsPart], None]
    is_listening: Callable[[], bool]

    @property
    def is_operator(self) -> bool:
        return self.uid in (0, os.geteuid())


def answer(queue: Scheduler, caller: Caller, request: messages.AnyRequest) -> messages.AnyReply:
    match request:
        case messages.SubmitRequest():
            return _submit(queue, caller, request)
        case messages.LsRequest():
            return _ls(queue, request)
        case messages.CancelRequest():
            return _cancel(queue, caller, request)
        case messages.LogsRequest():
            return _logs(queue, caller, request)
        case messages.HistoryRequest():
            return _history(queue)
        case messages.JoinRequest():
            return _join(queue, caller, request)
        case messages.DrainRequest():
            return _drain(queue, caller, request)


def _submit(queue: Scheduler, caller: Caller, request: messages.SubmitRequest) -> messages.SubmitReply:
    submission = request.submission
    submission.check()
    snapshot.check(request.files or {})
    shown = submission.without_secrets()
    entry = QueueEntry(uid=caller.uid, user=caller.user, submitted=time.time(), submission=shown)
    with queue.changed:
        runtimes = queue.pool.runtimes(queue.pool.machines)
        submission.check_runtime(runtimes)
        if not caller.is_operator:
            submission.check_for_guest(
                installs_as_root=any(RUNTIMES[name].installs_as_root for name in runtimes)
            )
        _check_fits(queue, entry)
        if request.dry_run:
            return {**views.job(queue, entry), "id": None}
    if request.files is None:
        return _enter(queue, entry, submission)
    with queue.snapshots.receive(request.files, caller.ask_for_files()) as draft, queue.changed:
        entry.code = queue.snapshots.keep(draft)
        return _enter(queue, entry, submission)


def _ls(queue: Scheduler, request: messages.LsRequest) -> messages.LsReply:
    with queue.changed:
        entries = _find(queue, request.ids) if request.ids else queue.entries.values()
        jobs = {entry.id: views.job(queue, entry) for entry in entries}
        hosts = views.hosts(queue)
    if not request.ids:
        # Outside the lock, as there may be many. A job that has ended meanwhile is listed as it was.
        for entry in queue.store.ended(None if request.everything else _RECENT):
            jobs.setdefault(entry.id, views.job(queue, entry))
    return {"jobs": [jobs[job_id] for job_id in sorted(jobs)], "hosts": hosts, "fault": queue.fault}


def _cancel(queue: Scheduler, caller: Caller, request: messages.CancelRequest) -> messages.CancelReply:
    with queue.changed:
        entries = _find(queue, request.ids)
        for entry in entries:
            if caller.uid != entry.uid and not caller.is_operator:
                raise BpfkitError(
                    f"job {entry.id} is {entry.user}'s; only they and the account that serves may cancel it"
                )
        for entry in entries:
            if entry.outcome is None and entry.cancelled_by is None and not request.dry_run:
                queue.cancel(entry, caller.user)
        return {"jobs": [views.job(queue, entry) for entry in entries]}


def _logs(queue: Scheduler, caller: Caller, request: messages.LogsRequest) -> messages.LogsPart:
    with queue.changed:
        [entry] = _find(queue, [request.id])
    logs = JobLogs(queue, request.rank, caller.send, lambda: request.follow and caller.is_listening())
    logs.send_all(entry)
    return {}


def _history(queue: Scheduler) -> messages.HistoryReply:
    trace = history.trace_of(queue.store.everything())
    return {"jobs": [job._asdict() for job in trace.jobs], "skipped": trace.skipped, "notes": trace.notes}


def _join(queue: Scheduler, caller: Caller, request: messages.JoinRequest) -> messages.HostsReply:
    _require_operator(caller, "add hosts")
    found = [queue.pool.directory.look_up(name) for name in request.hosts]
    with queue.changed:
        if not request.dry_run:
            for host in found:
                queue.pool.machines.setdefault(host.name, Machine(host)).host = host
                queue.pool.doubt(host.name)
                _set_standing(queue, host.name, "joined")
        return _hosts_named(queue, request.hosts)


def _drain(queue: Scheduler, caller: Caller, request: messages.DrainRequest) -> messages.HostsReply:
    _require_operator(caller, "drain hosts")
    with queue.changed:
        known = queue.pool.machines
        for name in request.hosts:
            if name not in known:
                raise InputError(f"{name} is not one of the queue's hosts. {suggestion(name, known)}")
        if not request.dry_run:
            for name in request.hosts:
                _set_standing(queue, name, "evacuated" if request.now else "drained")
        return _hosts_named(queue, request.hosts)


def _hosts_named(queue: Scheduler, names: Collection[str]) -> messages.HostsReply:
    return {"hosts": [host for host in views.hosts(queue) if host["host"] in names]}


def _enter(queue: Scheduler, entry: QueueEntry, whole: Submission) -> messages.SubmitReply:
    with queue.changed:
        entry.submitted = time.time()
        queue.add(entry, whole)
        return {**views.job(queue, entry)}


def _check_fits(queue: Scheduler, entry: QueueEntry) -> None:
    """Refuse a job that could never run.

    All hosts count, also those that are drained or down. One that never answered may be of any size.
    """
    wish = entry.submission
    models = queue.planner.models
    machines = queue.pool.machines.values()
    if wish.model is not None and wish.model not in models:
        raise InputError(f"the queue knows no model {wish.model!r}. {suggestion(wish.model, models)}")
    cluster = capacity_of(tuple(machine.whole() for machine in machines))
    job = queue.planner.job_of(entry, entry.submitted, entry.submitted)
    is_size_unknown = any(machine.offer is None and machine.standing == "joined" for machine in machines)
    if job is None or can_ever_run(cluster, job) or is_size_unknown:
        return
    if wish.gpus > cluster.gpus:
        raise InputError(
            f"the job can never run: it asks for {counted(wish.gpus, 'GPU')}, "
            f"and the queue has {cluster.gpus}"
        )
    raise InputError(
        "the job can never run: the hosts cannot give that many cores or that much memory with each GPU "
        f"(the fair share is {format_cores(cluster.least_cores)} and {cluster.least_memory_gb:.3g} GiB)"
    )


def _find(queue: Scheduler, ids: Iterable[int]) -> list[QueueEntry]:
    entries = []
    for job_id in dict.fromkeys(ids):
        entry = queue.entries.get(job_id) or queue.store.find(job_id)
        if entry is None:
            raise InputError(f"there is no job {job_id}; see `bpfkit queue ls --all`")
        entries.append(entry)
    return entries


def _set_standing(queue: Scheduler, name: str, standing: Standing) -> None:
    queue.store.set_standing(name, standing)
    queue.pool.machines[name].standing = standing
    log.info("%s: %s", name, standing)
    queue.changed.notify()


def _require_operator(caller: Caller, to: str) -> None:
    if not caller.is_operator:
        raise BpfkitError(f"only the account that serves may {to}")
