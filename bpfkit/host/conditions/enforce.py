"""Brings the host in line with the ledger: reads the state, plans, applies and reads back."""

from __future__ import annotations

import time

from bpfkit.host import processes
from bpfkit.host.base import Command, Json, Problem
from bpfkit.host.conditions.control import KINDS, control_for
from bpfkit.host.conditions.ledger import Ledger

_RETRY_UNDO_S = 5


def enforce(ledger: Ledger, entry: Json, state: Json | None = None) -> list[Command]:
    control, resource = control_for(entry["kind"]), entry["resource"]
    state = state or control.read(resource, entry["setting"])
    commands = control.plan(resource, state, entry["setting"])
    try:
        for command in commands:
            control.execute(command)
    except Problem as problem:
        other = control.fallback(entry["setting"], problem)
        if other is None:
            raise
        entry["setting"] = other
        ledger.save()
        return enforce(ledger, entry)
    entry["drift"] = None
    is_stale = commands or entry["kind"] in ("tc", "ip")  # their states hold counts of bytes
    observe(entry, None if is_stale else state)
    if entry["drift"]:
        raise Problem(f"the {entry['kind']} setting on {resource} did not take: {entry['drift']}")
    return commands


def observe(entry: Json, state: Json | None = None) -> Json:
    """Note in an entry how it is doing, and return the state that was read."""
    control, began = control_for(entry["kind"]), time.time()
    state = state or control.read(entry["resource"], entry["setting"])
    seen = {"observed_from": began, **control.observe(state, entry["setting"])}
    drift = control.mismatch(state, entry["setting"])
    verified = not drift and bool(seen["verified"] or entry.get("verified"))
    entry.update(seen, verified=verified, drift=drift, observed=time.time())
    return state


def why_over(entry: Json) -> str | None:
    if entry.get("follows"):
        return None if processes.is_alive(entry["follows"]) else "its run ended"
    if time.monotonic() < entry["ends_monotonic"]:
        return None
    return "its time was up" if entry["confirmed"] else "it was never confirmed"


def end_after(entry: Json, seconds: float) -> None:
    # The wall clock is for people; it may be stepped, so the watcher goes by the monotonic one.
    entry.update(ends=time.time() + seconds, ends_monotonic=time.monotonic() + seconds, follows=None)


def end_overdue(ledger: Ledger) -> None:
    """Stands in for watchers that were killed. A kind from a newer bpfkit is left to its own."""
    end(ledger, [entry for entry in ledger.entries if entry["kind"] in KINDS and why_over(entry)], None)


def end(ledger: Ledger, doomed: list[Json], why: str | None, dry_run: bool = False) -> list[Command]:
    """Undo entries. One that cannot be undone stays in the ledger, and its watcher tries again."""
    showing = [entry for entry in ledger.in_force() if entry in doomed]
    commands, problems = [], []
    for entry in [*(entry for entry in doomed if entry not in showing), *reversed(showing)]:
        try:
            if entry in showing:
                commands += _uncover(ledger, entry, dry_run)
        except Problem as problem:
            end_after(entry, _RETRY_UNDO_S)
            problems.append(
                f"could not undo {entry['kind']} on {entry['resource']}, and will retry: {problem}"
            )
        else:
            ledger.entries.remove(entry)
            ledger.ended.append({**entry, "ended": time.time(), "why": why or why_over(entry)})
    if problems and why:
        raise Problem("; ".join(problems))
    return commands


def _uncover(ledger: Ledger, entry: Json, dry_run: bool) -> list[Command]:
    """Bring back the entry below, or else what the host had before bpfkit."""
    control, resource = control_for(entry["kind"]), entry["resource"]
    state = observe(entry)
    below = ledger.stack(entry["kind"], resource)[:-1]
    if below and dry_run:
        return control.plan(resource, state, below[-1]["setting"])
    if below:
        return enforce(ledger, below[-1])
    commands = control.plan_undo(resource, state, entry["setting"], entry["original"])
    if commands and not dry_run:
        for command in commands:
            control.execute(command)
        state = control.read(resource, entry["setting"])
        if control.remains(state, entry["setting"], entry["original"]):
            raise Problem("it is still there after it was removed")
    return commands
