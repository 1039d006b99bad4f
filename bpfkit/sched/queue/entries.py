"""What the queue remembers of a job. These are stored, so a new field needs a default."""

from typing import Literal

from msgspec import Struct

from bpfkit.sched.queue.submission import Submission

Phase = Literal["starting", "running", "collecting", "over"]
Outcome = Literal["finished", "failed", "cancelled"]
# An interrupted attempt lost its lease or a host. The last two never started on all their hosts:
# one was aborted for an error, and the other cut short by the end of the server.
Ending = Literal[Outcome, "preempted", "interrupted", "aborted", "cut_short"]
JobState = Literal["waiting", Phase, "stopping", Outcome]

FINAL = ("finished", "failed", "cancelled")


class Seat(Struct, frozen=True):
    """What an attempt holds on one host. Its slots are GPU indexes, where the host has GPUs."""

    host: str
    slots: tuple[int, ...]
    cores: float
    memory_gb: float


class JobAttempt(Struct, kw_only=True):
    """One stay of a job on the hosts, which is one run. Times are seconds since 1970 on the server."""

    run: str
    seats: tuple[Seat, ...]
    granted: float
    lease_s: float
    speed: float = 1.0
    cut_back: bool = False
    phase: Phase = "starting"
    started: float | None = None
    asked_to_stop: float | None = None
    released: float | None = None

    # As the hosts report it.
    has_hook: bool = False
    step: int | None = None
    ran_s: float = 0.0
    silent: tuple[str, ...] = ()

    ending: Ending | None = None
    exit_code: int | None = None
    detail: str = ""
    # Whether it left a checkpoint, so that its work counts.
    saved: bool = False
    saved_by_host: bool = False  # each host has a checkpoint of its own
    # Why its run is not valid. None until the run has been judged.
    invalid_because: tuple[str, ...] | None = None

    @property
    def hosts(self) -> list[str]:
        return [seat.host for seat in self.seats]

    @property
    def holds_seats(self) -> bool:
        return self.released is None

    def note(self, line: str) -> None:
        """Add a line to the detail, only once even if a phase is entered again."""
        if line not in self.detail:
            self.detail = f"{self.detail}\n{line}".strip()

    def running_s(self, now: float) -> float:
        if self.released is not None:
            return self.ran_s
        return 0.0 if self.started is None else max(now - self.started, 0.0)


class QueueEntry(Struct, kw_only=True):
    """A job in the queue."""

    id: int = 0
    uid: int
    user: str
    submitted: float
    submission: Submission  # without its secrets. `Store.whole_submission` has those
    code: str | None = None  # the name of its snapshot
    attempts: list[JobAttempt] = []
    not_before: float = 0.0  # after a start that failed
    cancelled_by: str | None = None
    outcome: Outcome | None = None
    ended: float | None = None

    @property
    def current(self) -> JobAttempt | None:
        """The attempt that is under way. The job cannot start again while it has one."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].phase != "over" else None

    @property
    def state(self) -> JobState:
        attempt = self.current
        if attempt is None:
            return self.outcome or "waiting"
        is_stopping = attempt.holds_seats and attempt.asked_to_stop is not None
        return "stopping" if is_stopping else attempt.phase

    @property
    def last_saved(self) -> JobAttempt | None:
        return next((attempt for attempt in reversed(self.attempts) if attempt.saved), None)

    @property
    def resumes_at(self) -> int:
        """The step at which the job's next attempt will begin."""
        saved = self.last_saved
        return (saved.step or 0) if saved and saved.has_hook else 0

    @property
    def split(self) -> tuple[int, ...]:
        """The GPUs on each host, if the job must resume on hosts that are divided as its last were."""
        saved = self.last_saved
        return tuple(len(seat.slots) for seat in saved.seats) if saved and saved.saved_by_host else ()

    @property
    def time_left_s(self) -> float | None:
        """What the attempts so far have left of the job's time limit."""
        limit_s = self.submission.job.timeout_s
        return None if limit_s is None else round(limit_s - sum(past.ran_s for past in self.attempts), 3)

    @property
    def step(self) -> int | None:
        """The steps that are done and not lost."""
        if self.attempts:
            last = self.attempts[-1]
            is_back_in_line = self.outcome is None and last.phase == "over"
            if last.step and not is_back_in_line:
                return last.step
        return self.resumes_at or None

    def count(self, ending: Ending) -> int:
        return sum(attempt.ending == ending for attempt in self.attempts)

    def work_s(self, now: float) -> float:
        """The work that is done and not lost, in seconds at the fair share of cores and memory."""
        return sum(
            attempt.running_s(now) * attempt.speed
            for attempt in self.attempts
            if attempt.saved or attempt.ending in (None, *FINAL)
        )
