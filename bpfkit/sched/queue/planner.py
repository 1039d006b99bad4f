"""From the queue's records to the core's jobs, and from its plan to what can be done now. Pure.

A real job takes time to stop. The core is told that it has stopped already, as in the simulator, and whoever
is given its place starts once that place is really free.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from bpfkit.sched.capacity import Capacity, Grant, Server, Share
from bpfkit.sched.job import Job
from bpfkit.sched.models import Model
from bpfkit.sched.queue.entries import FINAL, JobAttempt, QueueEntry, Seat
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.round_plan import plan_round
from bpfkit.sched.rules import Rules


class Assignment(NamedTuple):
    """A job that can start now, and where."""

    entry: QueueEntry
    grant: Grant
    seats: tuple[Seat, ...]


@dataclass
class Decision:
    assignments: list[Assignment] = field(default_factory=list)
    preemptions: list[QueueEntry] = field(default_factory=list)


@dataclass(frozen=True)
class Planner:
    rules: Rules
    models: Mapping[str, Model]
    # How long a job may take to stop before the queue no longer counts on its GPUs.
    patience_s: float

    def decide(
        self,
        entries: Sequence[QueueEntry],
        machines: Mapping[str, Machine],
        now: float,
        epoch: float,
        *,
        preempt: bool,
    ) -> Decision:
        """Choose the jobs to preempt and to start.

        `entries` are the unfinished jobs, oldest first. Policies count time from `epoch`.
        """
        seats = seats_by_host(entries)
        cluster = capacity_of(tuple(machine.server(seats[name]) for name, machine in machines.items()))
        jobs = {job: entry for entry in entries if (job := self.job_of(entry, now, epoch))}
        grants = plan_round(list(jobs), cluster, self.rules, now - epoch, preempt=preempt).grants
        evacuated = {name for name, machine in machines.items() if machine.standing == "evacuated"}

        decision = Decision()
        for job, entry in jobs.items():
            if job.grant is not None and job.preemptible:
                stays = job in grants and grants[job].shares == job.grant.shares
                if not stays or any(share.server in evacuated for share in job.grant.shares):
                    decision.preemptions.append(entry)
        for job, grant in grants.items():
            if jobs[job].current is not None:
                continue
            found = [machines[share.server].seat(share, seats[share.server]) for share in grant.shares]
            taken = tuple(seat for seat in found if seat is not None)
            if len(taken) == len(found):
                decision.assignments.append(Assignment(jobs[job], grant, taken))
                for seat in taken:
                    seats[seat.host].append(seat)
        return decision

    def job_of(self, entry: QueueEntry, now: float, epoch: float) -> Job | None:
        """Describe an entry to the core. Returns None for a job that neither holds GPUs nor wants any."""
        wish = entry.submission
        attempt = entry.current
        holds = attempt is not None and self._holds(attempt, now)
        is_done = entry.cancelled_by is not None or (attempt is not None and attempt.ending in FINAL)
        if not holds and (is_done or now < entry.not_before):
            return None
        steps, step_s, steps_done = _progress(entry, now)
        could_resume = wish.restartable or has_hook(entry)
        job = Job(
            id=entry.id,
            arrival_s=entry.submitted - epoch,
            gpus=wish.gpus,
            steps=steps,
            step_s=step_s,
            steps_done=steps_done,
            model=self.models.get(wish.model or ""),
            cores_per_gpu=wish.cores_per_gpu,
            memory_gb_per_gpu=wish.memory_gb_per_gpu,
            split=entry.split,
            preemptible=can_be_preempted(entry, now) if holds else could_resume,
            priority=wish.priority,
            user=entry.user,
        )
        for past in entry.attempts:
            if past.started is not None or past.holds_seats:
                job.start(_grant_of(past), past.granted - epoch)
                if past is not attempt or not holds:
                    job.stop((past.released or now) - epoch)
        return job

    def _holds(self, attempt: JobAttempt, now: float) -> bool:
        """Say whether the core should count the attempt's GPUs as taken, and not as about to be free."""
        asked = attempt.asked_to_stop
        is_leaving = asked is not None and now - asked < self.patience_s and not attempt.silent
        return attempt.holds_seats and not is_leaving


def has_hook(entry: QueueEntry) -> bool:
    return any(attempt.has_hook for attempt in entry.attempts)


def can_be_preempted(entry: QueueEntry, now: float) -> bool:
    """Say whether a running job may be preempted now.

    It must have got somewhere first, or jobs could take turns for ever and none would finish.
    """
    attempt = entry.current
    if attempt is None or entry.state != "running" or attempt.silent:
        return False
    if attempt.has_hook:
        return (attempt.step or 0) > entry.resumes_at
    if has_hook(entry) or not entry.submission.restartable:
        return False
    wasted = (past.ran_s for past in entry.attempts if past.ending == "preempted" and not past.saved)
    return attempt.running_s(now) >= 2 * max(wasted, default=0.0)


def seats_by_host(entries: Iterable[QueueEntry]) -> defaultdict[str, list[Seat]]:
    seats = defaultdict(list)
    for entry in entries:
        attempt = entry.current
        if attempt is not None and attempt.holds_seats:
            for seat in attempt.seats:
                seats[seat.host].append(seat)
    return seats


@lru_cache(maxsize=8)
def capacity_of(servers: tuple[Server, ...]) -> Capacity:
    """Give the same object for the same servers, since the core remembers its answers by it."""
    return Capacity(servers)


def _grant_of(attempt: JobAttempt) -> Grant:
    shares = (Share(seat.host, len(seat.slots), seat.cores, seat.memory_gb) for seat in attempt.seats)
    return Grant(tuple(shares), attempt.speed, attempt.cut_back)


def _progress(entry: QueueEntry, now: float) -> tuple[float | None, float, float]:
    """Give the job's steps, the time of one and the steps done. A measurement outranks a guess."""
    steps = entry.submission.job.steps
    done = entry.step
    if steps and done:
        return steps, entry.work_s(now) / done, done
    return entry.submission.duration_s, 1.0, entry.work_s(now)
