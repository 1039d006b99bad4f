"""What it means for a job that an attempt has ended in this or that way. Pure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bpfkit.common.excerpt import excerpt
from bpfkit.errors import InputError
from bpfkit.protocol.jobs import JobState
from bpfkit.records.metrics import host_at_target
from bpfkit.records.results import describe_failure, first_failure
from bpfkit.sched.queue.entries import Ending, JobAttempt, Outcome, QueueEntry

# So many in a row, with no checkpoint gained, and the job itself is the likely cause.
MOST_ABORTED = 3
MOST_INTERRUPTED = 10
OUT_OF_TIME = "it has used up its time limit"
_RETRY_AFTER_S = 5.0
_LAST_LINES = 5
_NO_FAULT_OF_THE_JOB = {
    "lease_lapsed": "its lease lapsed",
    "unconfirmed": "its start was never confirmed",
    "absent": "the host no longer knows the run",
    "went_down": "the host went down",
}


class AttemptEnd(NamedTuple):
    ending: Ending
    detail: str = ""
    exit_code: int | None = None


def judge(
    states: Mapping[str, JobState], lost: Sequence[str], *, cancelled: bool, stopped: bool
) -> AttemptEnd:
    """Decide how an attempt ended, from each host's last state.

    `stopped` tells that the queue ended the job to make room.
    """
    reasons = {host: _reason(state) for host, state in states.items()}
    if host_at_target(states) or (not lost and set(reasons.values()) == {"finished"}):
        return AttemptEnd("finished", exit_code=0)
    if cancelled:
        return AttemptEnd("cancelled")
    if timed_out := [state for state in states.values() if state["timed_out"]]:
        return AttemptEnd("failed", OUT_OF_TIME, timed_out[0]["exit_code"])
    if lost:
        return AttemptEnd("interrupted", f"{', '.join(lost)} did not answer, and its lease lapsed")
    # Before any failure: when one host's ranks end, the other hosts' ranks fail.
    for host, reason in reasons.items():
        if reason in _NO_FAULT_OF_THE_JOB:
            return AttemptEnd("interrupted", f"{host}: {_NO_FAULT_OF_THE_JOB[reason]}")
    if stopped or set(reasons.values()) <= {"preempted", "finished"}:
        return AttemptEnd("preempted")
    if failure := first_failure(states):
        lines = [describe_failure(failure), *excerpt(failure["tail"], _LAST_LINES)]
        return AttemptEnd("failed", "\n".join(lines), failure["exit_code"])
    return AttemptEnd("interrupted", "it was stopped from outside the queue")


def _reason(state: JobState) -> str:
    if state["state"] == "absent":
        return "absent"
    return "went_down" if state["rebooted"] else str(state["reason"])


def outcome_of(entry: QueueEntry) -> Outcome | None:
    """Decide what becomes of a job after its latest attempt. None puts it back in line."""
    ending = entry.attempts[-1].ending if entry.attempts else None
    if ending == "finished" or ending == "failed":
        return ending
    if entry.cancelled_by is not None:
        return "cancelled"
    gives_up = (
        _in_a_row(entry, "aborted") >= MOST_ABORTED or _in_a_row(entry, "interrupted") >= MOST_INTERRUPTED
    )
    return "failed" if gives_up or is_out_of_time(entry) else None


def is_out_of_time(entry: QueueEntry) -> bool:
    return entry.time_left_s is not None and entry.time_left_s <= 0


def is_hopeless(entry: QueueEntry, error: Exception) -> bool:
    """Say whether a start failed through the job's own fault. A job that has run is known to be sound."""
    return isinstance(error, InputError) and all(past.started is None for past in entry.attempts)


def may_have_saved(attempt: JobAttempt) -> bool:
    """Say whether the hosts may hold a checkpoint of this attempt that has not been fetched.

    A job with no hook may write to $BPFKIT_CHECKPOINT by itself, at any time.
    """
    by_itself = attempt.started is not None and not attempt.has_hook and not attempt.silent
    return not attempt.saved and (attempt.ending == "preempted" or by_itself)


def outdated_checkpoints(entry: QueueEntry) -> list[str]:
    """List the runs whose checkpoints are no longer needed.

    What a hook saved serves only to resume, but the last files that a job saved by itself may be results.
    """
    last = entry.last_saved
    kept = None if last and last.has_hook and entry.outcome == "finished" else last
    return [past.run for past in entry.attempts if past.saved and past is not kept]


def pause_s(entry: QueueEntry) -> float:
    """Give the time that a job waits before its next attempt, which grows with each failed start."""
    return _RETRY_AFTER_S * _in_a_row(entry, "aborted")


def _in_a_row(entry: QueueEntry, ending: Ending) -> int:
    """Count the latest attempts that all ended this way and saved nothing."""
    count = 0
    for past in reversed(entry.attempts):
        if past.ending != ending or past.saved:
            break
        count += 1
    return count
