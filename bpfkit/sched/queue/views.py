"""Jobs and hosts as clients are shown them. Everybody who can reach the socket sees this much."""

import time

from bpfkit.common import record
from bpfkit.host.base import Json
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.queue.planner import has_hook, seats_by_host
from bpfkit.sched.queue.scheduler import Scheduler


def job(queue: Scheduler, entry: QueueEntry) -> Json:
    wish, now = entry.submission, time.time()
    runs = [attempt for attempt in entry.attempts if attempt.started is not None]
    placed = entry.current or (runs[-1] if runs and entry.outcome else None)
    return {
        "id": entry.id,
        "state": entry.state,
        "name": wish.job.name,
        "user": entry.user,
        "command": record.without_secrets(wish.job.command),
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
        "detail": _detail(queue, entry, now),
        "hosts": [
            {"host": seat.host, "gpus": seat.slots, "cores": seat.cores, "memory_gb": seat.memory_gb}
            for seat in (placed.seats if placed else ())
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


def _detail(queue: Scheduler, entry: QueueEntry, now: float) -> str:
    attempt = entry.current
    if attempt is not None and attempt.holds_seats and attempt.silent:
        return f"no answer from {', '.join(attempt.silent)}; the job ends there if its lease lapses"
    if entry.cancelled_by is not None and entry.outcome in (None, "cancelled"):
        notes = [past.detail for past in entry.attempts[-1:] if past.started is not None and past.detail]
        return "\n".join([f"cancelled by {entry.cancelled_by}", *notes])
    if attempt is not None and entry.state == "stopping":
        is_overdue = now - (attempt.asked_to_stop or now) > queue.planner.patience_s
        return "being preempted" + ", but it has not reached the end of a step" * is_overdue
    if entry.state == "waiting":
        usable = sum(machine.server([]).gpus for machine in queue.pool.machines.values() if machine.is_open)
        if usable < entry.submission.gpus:
            return f"too few GPUs are in service ({usable})"
    return entry.attempts[-1].detail if entry.attempts else ""


def hosts(queue: Scheduler) -> list[Json]:
    seats = seats_by_host(queue.entries.values())
    return [
        {
            **host(machine),
            "free_gpus": len(machine.free(seats[name])) if machine.is_open else 0,
            "jobs": [e.id for e in queue.entries.values() if e.current and name in e.current.hosts],
        }
        for name, machine in queue.pool.machines.items()
    ]


def host(machine: Machine) -> Json:
    name, gpus, cores, memory_gb, _ = machine.whole()
    return {
        "host": name,
        "state": "drained" if machine.standing != "joined" else "down" if machine.problem else "up",
        "runtime": machine.host.runtime,
        "gpus": gpus,
        "real_gpus": bool(machine.offer and machine.offer.has_gpus),
        "cores": cores,
        "memory_gb": memory_gb,
        "strangers": [{"gpu": gpu, "user": user} for gpu, user in sorted(machine.strangers.items())],
        "problem": machine.problem,
    }
