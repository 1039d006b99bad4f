"""The jobs that the queue has run, as a trace for the simulator."""

from collections.abc import Sequence
from statistics import median

from bpfkit.sched.job_trace import JobTrace, TraceJob
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.planner import has_hook


def trace_of(entries: Sequence[QueueEntry]) -> JobTrace:
    """Make a trace of all jobs, given oldest first.

    Ids stay, and time counts from the first job, as the rounds did.
    """
    trace = JobTrace()
    for entry in entries:
        wish = entry.submission
        work_s = entry.work_s(entry.ended or 0)
        if entry.outcome is None:
            trace.skipped["still in the queue"] += 1
        elif work_s <= 0:
            trace.skipped["that never ran"] += 1
        else:
            trace.jobs.append(
                TraceJob(
                    job_id=entry.id,
                    arrival_s=round(max(entry.submitted - entries[0].submitted, 0), 3),
                    gpus=wish.gpus,
                    duration_s=round(work_s, 3),
                    model=wish.model,
                    cores_per_gpu=wish.cores_per_gpu,
                    mem_gb_per_gpu=wish.memory_gb_per_gpu,
                    preemptible=wish.restartable or has_hook(entry),
                    user=entry.user,
                    name=wish.job.name or "",
                )
            )
    overheads = [
        attempt.released - attempt.granted - attempt.ran_s
        for entry in entries
        for attempt in entry.attempts
        if attempt.released and attempt.ending in ("finished", "preempted")
    ]
    if overheads:
        cost = f"{max(median(overheads), 0):.1f}"
        trace.notes.append(f"starting a job took the queue {cost} s; `sim --start-cost {cost}` replays that")
    return trace
