"""Sees one attempt through, on a thread of its own: start, renew the lease, stop, bring everything back.

Each phase is stored before it begins and can be entered again, so a new server goes on where the last ended.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from bpfkit.config.job import Install
from bpfkit.config.project import Project
from bpfkit.errors import BpfkitError, InputError
from bpfkit.protocol.jobs import JobSpec
from bpfkit.records import record
from bpfkit.records.metrics import describe_outcome
from bpfkit.records.redaction import HIDDEN
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.connections import inventory_of
from bpfkit.runs.lifecycle import add_trace_results, record_result
from bpfkit.runs.listener import Listener
from bpfkit.runs.start import Start, StartOptions
from bpfkit.sched.queue import checkpoints, leftovers
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.lease import Lease, Terms, seconds_run
from bpfkit.sched.queue.outcomes import AttemptEnd, is_hopeless, judge, may_have_saved
from bpfkit.sched.queue.planner import Planner
from bpfkit.sched.queue.pool import Pool
from bpfkit.sched.queue.snapshot import QueuedInputs, Snapshots
from bpfkit.sched.queue.store import Folder, Store

log = logging.getLogger(__name__)

_AGAIN_AFTER_S = 2.0
# Each start is an Ansible process.
_STARTS_AT_ONCE = threading.Semaphore(16)


class JobLog(Listener):
    """Writes a run's notes to the server's log."""

    def __init__(self, about: str, secrets: Sequence[str] = ()) -> None:
        self._about = about
        self._secrets = secrets

    def note(self, text: str) -> None:
        log.info("%s: %s", self._about, self.without_secrets(text))

    def without_secrets(self, text: str) -> str:
        """Hide the job's secrets in a message, which may quote its command or its output."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text


class AttemptOwner(Protocol):
    """What a runner needs of the queue that started it."""

    changed: threading.Condition
    folder: Folder
    store: Store
    snapshots: Snapshots
    pool: Pool
    planner: Planner

    def changing(self, entry: QueueEntry) -> AbstractContextManager[None]: ...
    def close_attempt(self, entry: QueueEntry) -> None: ...


class AttemptRunner:
    def __init__(self, queue: AttemptOwner, entry: QueueEntry) -> None:
        self.queue = queue
        self.entry = entry
        self.attempt = entry.attempts[-1]
        self.terms = Terms(self.attempt.lease_s)
        self.path = queue.folder.runs / self.attempt.run
        secrets = []
        with suppress(InputError):  # the start says so
            secrets = queue.store.whole_submission(entry.id).secret_values()
        self.listener = JobLog(f"job {entry.id}", secrets)
        self._is_hopeless = False  # the start failed for a reason that will not go away

    def begin(self) -> None:
        """Start a new attempt, and see it through."""
        try:
            self._start()
        except Exception as error:
            self._start_failed(error)
        self.carry_on()

    def carry_on(self) -> None:
        """See the attempt through from whatever phase it is in.

        This never gives up, because a job that was put back in line on a guess might run twice.
        """
        while True:
            try:
                self._see_through()
                self.queue.close_attempt(self.entry)
                return
            except Exception as error:
                expected = isinstance(error, BpfkitError | OSError)
                log.error("job %d: %s; trying again", self.entry.id, error, exc_info=not expected)
                time.sleep(_AGAIN_AFTER_S)

    def _start(self) -> None:
        queue = self.queue
        entry = self.entry
        attempt = self.attempt
        allocation: dict[str, JobSpec] = {}
        for seat in attempt.seats:
            allocation[seat.host] = queue.pool.machines[seat.host].allocation(seat)
            allocation[seat.host]["stop_grace_s"] = self.terms.stop_grace_s
        submission = queue.store.whole_submission(entry.id)
        submission.check_runtime(queue.pool.runtimes(attempt.hosts))  # a host may have joined since
        views = checkpoints.views_of(self._resumed_run(), len(attempt.hosts))
        by_host: dict[str, JobSpec] = {
            name: {**allocation[name], "resumes_from": checkpoints.listing(view)}
            for name, view in zip(attempt.hosts, views, strict=True)
        }
        inputs = QueuedInputs(entry, submission, queue.snapshots, by_host)
        digest = inputs.tree.digest if inputs.tree else None
        origin = submission.origin
        options = StartOptions(
            run_id=attempt.run,
            lease_s=attempt.lease_s,
            install=inputs.install is not None,
            code={"folder": origin.folder, "digest": digest, "commit": origin.commit, "dirty": origin.dirty},
            context={"queue": {"job": entry.id, "user": entry.user, "allocation": allocation}},
        )
        packages = submission.packages
        install = packages and Install(
            pip=packages.pip, requirements=packages.requirements_path, shell=packages.shell
        )
        job = replace(submission.job, timeout_s=entry.time_left_s, install=install)
        project = Project(job=job, runs_dir=queue.folder.runs, folder=queue.folder.path)
        with _STARTS_AT_ONCE, queue.pool.cluster(attempt.hosts, submission.interface) as cluster:
            checkpoints.send(cluster, views, self.listener)
            Start(cluster, project, options, self.listener, inputs).go()
            self._mark_started()
            checkpoints.drop_spare_copies(cluster, views)

    def _start_failed(self, error: Exception) -> None:
        if not isinstance(error, BpfkitError | OSError):
            log.error("job %d: a fault in bpfkit", self.entry.id, exc_info=error)
        with self.queue.changed:
            self.attempt.detail = self.listener.without_secrets(f"it could not start: {error}")
            self._is_hopeless = is_hopeless(self.entry, error)
            for name in self.attempt.hosts:
                self.queue.pool.doubt(name)

    def _mark_started(self) -> None:
        with self.queue.changing(self.entry):
            self.attempt.phase = "running"
            self.attempt.started = time.time()
            self.attempt.detail = ""

    def _see_through(self) -> None:
        if not (self.path / record.FILE_NAME).exists():  # it is written before any host is told to start
            if self.attempt.holds_seats:
                self._release(self._never_started())
            return
        run = Run.open(self.path)
        with Cluster(inventory_of(run, self.queue.pool.inventory(self.attempt.hosts))) as cluster:
            if self.attempt.holds_seats:
                self._release(self._follow(cluster, run))
            self._collect(cluster, run)

    def _follow(self, cluster: Cluster, run: Run) -> AttemptEnd:
        """Renew the lease until the job is known to be over on every host, and say how it ended."""
        in_doubt = self.attempt.phase == "starting"
        lease = Lease(cluster, run.id, self.terms, start_in_doubt=in_doubt)
        started_everywhere = not in_doubt or lease.settle_start()
        if in_doubt and started_everywhere:
            record.add_start(run.record, lease.starts)
            run.save()
            self._mark_started()
        stopped = False
        while lease.unsettled:
            stopped = stopped or (self._must_be_stopped() and not lease.is_broken)
            if stopped or lease.is_broken or lease.is_at_target or not started_everywhere:
                lease.end_job()
            else:
                lease.renew(preempt=self.attempt.asked_to_stop is not None)
            self._note_progress(lease)
        if not started_everywhere:
            return self._never_started()
        return judge(lease.states, lease.lost, cancelled=self.entry.cancelled_by is not None, stopped=stopped)

    def _never_started(self) -> AttemptEnd:
        if not self.attempt.detail:
            return AttemptEnd("cut_short", "the server ended while starting it")
        return AttemptEnd("failed" if self._is_hopeless else "aborted", self.attempt.detail)

    def _must_be_stopped(self) -> bool:
        """Say whether the queue must end the job by force.

        A job with a hook stops by itself, and is never forced to unless its owner allows a restart.
        """
        asked = self.attempt.asked_to_stop
        if asked is None:
            return False
        if self.entry.cancelled_by is not None:
            return True
        is_overdue = time.time() - asked > self.queue.planner.patience_s
        return self.entry.submission.restartable and (is_overdue or not self.attempt.has_hook)

    def _note_progress(self, lease: Lease) -> None:
        attempt = self.attempt
        states = lease.states.values()
        with self.queue.changed:
            for name in lease.silent.keys() - attempt.silent:
                self.listener.note(f"{name}: {lease.silent[name]}")
                self.queue.pool.doubt(name)
            attempt.silent = tuple(lease.silent)
            attempt.step = max((state["step"] for state in states if state["step"]), default=attempt.step)
            attempt.has_hook |= any(state["preemptible"] for state in states)
            attempt.ran_s = seconds_run(states) or attempt.running_s(time.time())

    def _release(self, end: AttemptEnd) -> None:
        """Record how the attempt ended, which frees its seats for other jobs."""
        with self.queue.changing(self.entry):
            self.attempt.ending = end.ending
            self.attempt.detail = self.listener.without_secrets(end.detail)
            self.attempt.exit_code = end.exit_code
            self.attempt.phase = "collecting"
            self.attempt.released = time.time()

    def _collect(self, cluster: Cluster, run: Run) -> None:
        """Bring back the run's results, checkpoint and logs, and remember the hosts that still have some."""
        reachable = cluster.without(self.attempt.silent)
        record_result(reachable, run, self.listener)
        with self.queue.changed:
            self.attempt.invalid_because = tuple(map(self.listener.without_secrets, run.result["reasons"]))
            # As for `run`: with a target the time limit is a finding, and ranks fail once others are done.
            if self.attempt.ending == "failed" and run.is_final and run.result["state"] == "finished":
                self.attempt.ending, self.attempt.exit_code = "finished", 0
                self.attempt.detail = ""
            outcome = describe_outcome(run.record["job"]["until"], run.result)
            if outcome and self.attempt.ending == "finished":
                self.attempt.note(outcome)
        if may_have_saved(self.attempt) and not self._save_checkpoint(cluster, run):
            return  # the hosts keep it, for its owner to fetch by hand
        try:
            again, refusals = leftovers.collect_and_clean(reachable, run, self.listener)
            left = [*self.attempt.silent, *again]
            with self.queue.changed:
                for refusal in refusals:
                    self.attempt.note(refusal)
            add_trace_results(run, self.listener)
        except OSError as error:
            self.listener.note(f"its files could not be collected: {error}")
            left = self.attempt.hosts
        for name in left:
            self.queue.store.add_leftover(name, run.id)
            with self.queue.changed:
                self.queue.pool.doubt(name)  # they are fetched when it next passes a survey

    def _save_checkpoint(self, cluster: Cluster, run: Run) -> bool:
        """Fetch the run's checkpoint. Returns False if that kept failing for as long as a lease lasts."""
        deadline = time.monotonic() + self.terms.lease_s
        while True:
            try:
                kept = checkpoints.fetch_checkpoint(cluster, run, self._resumed_run(), self.listener)
                break
            except (BpfkitError, OSError) as error:
                if time.monotonic() > deadline:
                    self.attempt.note(f"the checkpoint of run {run.id} could not be fetched: {error}")
                    return False
                time.sleep(_AGAIN_AFTER_S)
        with self.queue.changing(self.entry):
            self.attempt.saved = kept > 0
            self.attempt.saved_by_host = kept > 1
        return True

    def _resumed_run(self) -> Path | None:
        saved = self.entry.last_saved
        return self.queue.folder.runs / saved.run if saved else None
