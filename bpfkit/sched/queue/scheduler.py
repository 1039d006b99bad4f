"""The queue's state, and the loop that plans whenever something has changed or a round has ended."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.errors import BpfkitError, InputError
from bpfkit.records import record
from bpfkit.records.run import Run
from bpfkit.sched.queue import checkpoints, leftovers, outcomes
from bpfkit.sched.queue.attempt_runner import AttemptRunner, JobLog
from bpfkit.sched.queue.entries import JobAttempt, QueueEntry
from bpfkit.sched.queue.planner import Assignment, Planner, seats_by_host
from bpfkit.sched.queue.pool import Directory, Pool, in_background
from bpfkit.sched.queue.snapshot import Snapshots
from bpfkit.sched.queue.store import Folder, Store
from bpfkit.sched.queue.submission import Submission

log = logging.getLogger(__name__)

# Pauses and patience run out with no event to say so.
_LOOK_AGAIN_S = 2.0


class Scheduler:
    """The state of a queue. Entries, attempts and machines are used only while `changed` is held."""

    def __init__(self, folder: Folder, directory: Directory, planner: Planner, lease_s: float) -> None:
        self.folder = folder
        self.planner = planner
        self.lease_s = lease_s
        self.changed = threading.Condition()
        self.store = Store(folder.database)
        self.snapshots = Snapshots(folder.code)
        self.entries = {entry.id: entry for entry in self.store.unfinished()}
        self.snapshots.drop_all_but({entry.code for entry in self.entries.values()})
        self.pool = Pool(directory, self)
        self.pool.restore(self.store.standings())
        self.fault: str | None = None  # of a user's policy
        # Rounds count from the first job ever, as they do when the simulator replays the history.
        first = self.store.first()
        self._epoch = first.submitted if first else None
        self._round: float | None = None
        self._fetching: set[str] = set()

    def take_over(self) -> None:
        """Go on with the jobs that an earlier server left on the hosts."""
        with self.changed:
            for entry in self.entries.values():
                if entry.current is not None:
                    log.info("job %d: taking over run %s", entry.id, entry.current.run)
                    in_background(AttemptRunner(self, entry).carry_on)

    def run(self) -> None:
        with self.changed:
            for name in self.pool.machines:
                self.pool.watch(name)
            while True:
                self.changed.wait(min(self._plan(time.time()), _LOOK_AGAIN_S))

    @contextmanager
    def changing(self, entry: QueueEntry) -> Iterator[None]:
        """Hold the lock while an entry is changed, then store it and have the queue plan again."""
        with self.changed:
            yield
            self.store.save(entry)
            self.changed.notify()

    def add(self, entry: QueueEntry, whole: Submission) -> None:
        self.store.add(entry, whole)
        self.entries[entry.id] = entry
        self._epoch = self._epoch or entry.submitted
        log.info("job %d: submitted by %s", entry.id, entry.user)
        self.changed.notify()

    def cancel(self, entry: QueueEntry, user: str) -> None:
        with self.changing(entry):
            entry.cancelled_by = user
            if entry.current is None:
                self._end_if_done(entry)
            elif entry.current.holds_seats:
                entry.current.asked_to_stop = time.time()

    def close_attempt(self, entry: QueueEntry) -> None:
        with self.changing(entry):
            entry.attempts[-1].phase = "over"
            entry.not_before = time.time() + outcomes.pause_s(entry)
            self._end_if_done(entry)
            outdated = outcomes.outdated_checkpoints(entry)
        for run in outdated:
            for folder in checkpoints.folders_of(self.folder.runs / run):
                shutil.rmtree(folder, ignore_errors=True)

    def slots_held(self, host: str) -> set[int]:
        return {slot for seat in seats_by_host(self.entries.values())[host] for slot in seat.slots}

    def host_changed(self, name: str, *, came_back: bool) -> None:
        if came_back and name not in self._fetching:
            self._fetching.add(name)
            in_background(self._fetch_leftovers, name)
        self.changed.notify()

    def _plan(self, now: float) -> float:
        """Preempt and start jobs as the planner decides. Returns the time until the next round."""
        round_s = self.planner.rules.round_s
        if self._epoch is None:
            return round_s
        round = (now - self._epoch) // round_s
        at_boundary = self._round not in (None, round)
        self._round = round
        try:
            entries = list(self.entries.values())
            decision = self.planner.decide(entries, self.pool.machines, now, self._epoch, preempt=at_boundary)
        except InputError as error:
            if str(error) != self.fault:
                log.error("no job can start, as the policy failed: %s", error)
            self.fault = str(error)
        else:
            self.fault = None
            for entry in decision.preemptions:
                log.info("job %d: preempting it", entry.id)
                with self.changing(entry):
                    entry.attempts[-1].asked_to_stop = now
            for assignment in decision.assignments:
                self._start_attempt(assignment, now)
        return self._epoch + (round + 1) * round_s - time.time()

    def _start_attempt(self, assignment: Assignment, now: float) -> None:
        entry, grant, seats = assignment
        attempt = JobAttempt(
            run=f"{record.new_run_id()}-job{entry.id}",
            seats=seats,
            granted=now,
            lease_s=self.lease_s,
            speed=grant.speed,
            cut_back=grant.cut_back,
        )
        with self.changing(entry):
            entry.attempts.append(attempt)
        log.info("job %d: starting run %s on %s", entry.id, attempt.run, ", ".join(attempt.hosts))
        in_background(AttemptRunner(self, entry).begin)

    def _end_if_done(self, entry: QueueEntry) -> None:
        """End the job if it is to have no further attempt, and erase its secrets and its code."""
        last = entry.attempts[-1] if entry.attempts else None
        entry.outcome = outcomes.outcome_of(entry)
        if last and entry.outcome == "failed" and outcomes.is_out_of_time(entry):
            last.note(outcomes.OUT_OF_TIME)
        news = entry.outcome or f"{last and last.ending}, and back in line"
        if last and last.detail:
            news += f": {last.detail.splitlines()[0]}"
        log.info("job %d: %s", entry.id, news)
        if entry.outcome is None:
            return
        entry.ended = last.released if last and last.ending == entry.outcome else time.time()
        self.store.save(entry)
        self.entries.pop(entry.id, None)
        if entry.code and all(other.code != entry.code for other in self.entries.values()):
            self.snapshots.drop(entry.code)

    def _fetch_leftovers(self, host: str) -> None:
        """Collect the logs of the runs that lost this host."""
        try:
            with self.pool.cluster([host]) as cluster:
                for name in self.store.leftovers(host):
                    path = self.folder.runs / name
                    if not path.exists() or leftovers.catch_up(cluster, Run.open(path), JobLog(name)):
                        self.store.drop_leftover(host, name)
        except (BpfkitError, OSError) as error:
            log.error("%s: earlier runs could not be collected: %s", host, error)
        finally:
            self._fetching.discard(host)
