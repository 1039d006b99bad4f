"""Brings the host in line with the ledger: reads the state, plans, applies and reads back."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.conditions.kinds import KINDS, kind_named
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import EndCode, Entry, Observation

_RETRY_UNDO_S = 5


def enforce(ledger: Ledger, entry: Entry, state: object = None) -> list[Command]:
    """Make an entry's setting hold, and read it back. `state` spares a reading that was just taken."""
    kind, resource = kind_named(entry["kind"]), entry["resource"]
    if state is None:
        state = kind.read(resource, entry["setting"])
    commands = kind.plan(resource, state, entry["setting"])
    try:
        for command in commands:
            kind.execute(command)
    except Problem as problem:
        other = kind.fallback(entry["setting"], problem)
        if other is None:
            raise
        entry["setting"] = other
        ledger.save()
        return enforce(ledger, entry)
    is_stale = commands or kind.scope == "link"  # a link's state holds counts of bytes
    observe(entry, None if is_stale else state)
    if entry["drift"]:
        raise Problem(f"the {entry['kind']} setting on {resource} did not take: {entry['drift']}")
    return commands


def observe(entry: Entry, state: object = None) -> object:
    """Note in an entry how it is doing, and return the state that was read."""
    kind, was_verified = kind_named(entry["kind"]), entry.get("verified")
    began = time.time()
    if state is None:
        state = kind.read(entry["resource"], entry["setting"])
    seen = kind.observe(state, entry["setting"])
    entry["observed_from"] = began
    published: Observation = entry
    published.update(seen)
    entry["drift"] = kind.mismatch(state, entry["setting"])
    entry["verified"] = not entry["drift"] and bool(seen["verified"] or was_verified)
    entry["observed"] = time.time()
    return state


def why_over(entry: Entry) -> EndCode | None:
    if entry["follows"]:
        return None if processes.is_alive(entry["follows"]) else "its run ended"
    if time.monotonic() < entry["ends_monotonic"]:
        return None
    return "its time was up" if entry["confirmed"] else "it was never confirmed"


def end_after(entry: Entry, seconds: float) -> None:
    # The wall clock is for people; it may be stepped, so the watcher goes by the monotonic one.
    entry["ends"] = time.time() + seconds
    entry["ends_monotonic"] = time.monotonic() + seconds
    entry["follows"] = None


def end_overdue(ledger: Ledger, sparing: Sequence[Entry] = ()) -> None:
    """End what killed watchers have left behind. A kind from a newer bpfkit is left to its own watcher."""
    known = (entry for entry in ledger.entries if entry["kind"] in KINDS and entry not in sparing)
    end(ledger, list(filter(why_over, known)), None)


def end(ledger: Ledger, doomed: list[Entry], why: EndCode | None, dry_run: bool = False) -> list[Command]:
    """Undo entries. One that cannot be undone stays in the ledger, and its watcher tries again.

    With no `why`, each has run out by itself, and nobody is waiting to hear of a failure.
    """
    showing = [entry for entry in ledger.in_force() if entry in doomed]
    covered = [entry for entry in doomed if entry not in showing]
    commands, problems = [], []
    for entry in [*covered, *reversed(showing)]:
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


def _uncover(ledger: Ledger, entry: Entry, dry_run: bool) -> list[Command]:
    """Bring back the entry below, or else what the host had before bpfkit."""
    kind, resource = kind_named(entry["kind"]), entry["resource"]
    state = observe(entry)
    below = ledger.stack(entry["kind"], resource)[:-1]
    if below and dry_run:
        return kind.plan(resource, state, below[-1]["setting"])
    if below:
        return enforce(ledger, below[-1])
    commands = kind.plan_undo(resource, state, entry["setting"], entry["original"])
    if commands and not dry_run:
        for command in commands:
            kind.execute(command)
        if kind.remains(kind.read(resource, entry["setting"]), entry["setting"], entry["original"]):
            raise Problem("it is still there after it was removed")
    return commands
