"""Jobs and hosts as clients are shown them. Everybody who can reach the socket sees this much."""

import time

from bpfkit.sched.queue.entries import JobAttempt, QueueEntry, Seat
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.queue.messages import HostState, HostView, JobView
from bpfkit.sched.queue.planner import has_hook, seats_by_host
from bpfkit.sched.queue.scheduler import Scheduler


def job(queue: Scheduler, entry: QueueEntry) -> JobView:
    wish = entry.submission
    now = time.time()
    runs = [attempt for attempt in entry.attempts if attempt.started is not None]
    reasons = entry.attempts[-1].invalid_because if entry.outcome == "finished" else None
    return {
        "id": entry.id,
        "state": entry.state,
        "name": wish.job.name,
        "user": entry.user,
        "command": list(wish.job.command),
        "gpus": wish.gpus,
        "priority": wish.priority,
        "preemptible": wish.restartable or has_hook(entry),
        "preemptions": entry.count("preempted"),
        "interruptions": entry.count("interrupted"),
        "step": entry.step,
        "steps": wish.job.steps,
        "submitted": entry.submitted,
        "ended": entry.ended,
        "jct_s": None if entry.ended is None else entry.ended - entry.submitted,
        "run_s": sum(attempt.running_s(now) for attempt in runs),
        "exit_code": entry.attempts[-1].exit_code if entry.attempts else None,
        "valid": None if reasons is None else not reasons,
        "reasons": list(reasons or ()),
        "detail": _detail(queue, entry, now),
        "hosts": [
            {"host": seat.host, "gpus": list(seat.slots), "cores": seat.cores, "memory_gb": seat.memory_gb}
            for seat in _seats(entry, runs)
        ],
        "runs": [
            {
                "run": past.run,
                "path": str(queue.folder.runs / past.run),
                "hosts": past.hosts,
                "ending": past.ending,
            }
            for past in runs
        ],
    }


def _seats(entry: QueueEntry, runs: list[JobAttempt]) -> tuple[Seat, ...]:
    """Find where a job runs, or where it last ran if it has ended."""
    if entry.current is not None:
        return entry.current.seats
    if entry.outcome and runs:
        return runs[-1].seats
    return ()


def _detail(queue: Scheduler, entry: QueueEntry, now: float) -> str:
    """Say why a job is in its state."""
    attempt = entry.current
    last = entry.attempts[-1] if entry.attempts else None
    if attempt is not None and attempt.holds_seats and attempt.silent:
        return f"no answer from {', '.join(attempt.silent)}; the job ends there if its lease lapses"
    if entry.cancelled_by is not None and entry.outcome in (None, "cancelled"):
        lines = [f"cancelled by {entry.cancelled_by}"]
        if last is not None and last.started is not None and last.detail:
            lines.append(last.detail)
        return "\n".join(lines)
    if attempt is not None and entry.state == "stopping":
        if now - (attempt.asked_to_stop or now) > queue.planner.patience_s:
            return "being preempted, but it has not reached the end of a step"
        return "being preempted"
    if entry.state == "waiting":
        usable = sum(machine.server([]).gpus for machine in queue.pool.machines.values() if machine.is_open)
        if usable < entry.submission.gpus:
            return f"too few GPUs are in service ({usable})"
        if entry.split:
            parts = " + ".join(map(str, entry.split))
            return f"each host saved a checkpoint of its own, so it waits for hosts with {parts} free GPUs"
    return last.detail if last else ""


def hosts(queue: Scheduler) -> list[HostView]:
    seats = seats_by_host(queue.entries.values())
    return [
        {
            **host(machine),
            "free_gpus": len(machine.free(seats[name])) if machine.is_open else 0,
            "jobs": [e.id for e in queue.entries.values() if e.current and name in e.current.hosts],
        }
        for name, machine in queue.pool.machines.items()
    ]


def host(machine: Machine) -> HostView:
    whole = machine.whole()
    return {
        "host": whole.name,
        "state": _host_state(machine),
        "runtime": machine.host.runtime,
        "gpus": whole.gpus,
        "real_gpus": bool(machine.offer and machine.offer.has_gpus),
        "cores": whole.cores,
        "memory_gb": whole.memory_gb,
        "strangers": [{"gpu": gpu, "user": user} for gpu, user in sorted(machine.strangers.items())],
        "problem": machine.problem,
    }


def _host_state(machine: Machine) -> HostState:
    if machine.standing != "joined":
        return "drained"
    return "down" if machine.problem else "up"
