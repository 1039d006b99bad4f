"""Brings the host in line with the ledger: reads the state, plans, applies and reads back."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING

from bpfkit.errors import Problem
from bpfkit.host import nvidia, processes
from bpfkit.host.conditions.kinds import KINDS, kind_named
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import EndCode, Entry, Observation

_RETRY_UNDO_S = 5


def batches(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group the neighbours that one call can serve: those of one kind on several GPUs."""
    found = []
    for name, alike in groupby(entries, lambda entry: entry["kind"]):
        batch = list(alike)
        found += [batch] if kind_named(name).scope == "gpu" else [[entry] for entry in batch]
    return found


def plan(batch: Sequence[Entry], states: Sequence[object]) -> list[Command]:
    kind = kind_named(batch[0]["kind"])
    plans = (
        kind.plan_undo(entry["resource"], state, entry["setting"], entry["original"])
        if entry.get("lifted")
        else kind.plan(entry["resource"], state, entry["setting"])
        for entry, state in zip(batch, states)
    )
    return kind.merge([command for commands in plans for command in commands])


@nvidia.one_reading()
def enforce(ledger: Ledger, batch: Sequence[Entry], states: Sequence[object] = ()) -> list[Command]:
    """Make a batch's settings hold, and read them back. `states` spare readings that were just taken."""
    kind = kind_named(batch[0]["kind"])
    states = states or [kind.read(entry["resource"], entry["setting"]) for entry in batch]
    commands = plan(batch, states)
    try:
        for command in commands:
            kind.execute(command)
            if "turn" in batch[0] and (command is commands[0] or not kind.holds_at_once):
                batch[0]["touched"] = time.time()
    except Problem as problem:
        if len(batch) > 1:  # only one by one does it show who refused
            return [command for entry in batch for command in enforce(ledger, [entry])]
        other = kind.fallback(batch[0]["setting"], problem)
        if other is None:
            raise
        batch[0]["setting"] = other
        ledger.save()
        return enforce(ledger, batch)
    is_stale = commands or kind.scope == "link"  # a link's state holds counts of bytes
    for entry, state in zip(batch, states):
        state = observe(entry, None if is_stale else state)
        if entry.get("lifted") and commands and plan([entry], [state]):
            raise Problem(
                f"the {kind.name} setting on {entry['resource']} is still there after it was lifted"
            )
        if entry["drift"]:
            raise Problem(f"the {kind.name} setting on {entry['resource']} did not take: {entry['drift']}")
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
    if "turn" in entry:  # a limit has a serializer's counts only at some rates
        published.pop("delayed", None)
    published.update(seen)
    entry["drift"] = None if entry.get("lifted") else kind.mismatch(state, entry["setting"])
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


@nvidia.one_reading()
def end(ledger: Ledger, doomed: list[Entry], why: EndCode | None, dry_run: bool = False) -> list[Command]:
    """Undo entries. One that cannot be undone stays in the ledger, and its watcher tries again.

    With no `why`, each has run out by itself, and nobody is waiting to hear of a failure.
    """
    showing = [entry for entry in ledger.in_force() if entry in doomed]
    _retire(ledger, [entry for entry in doomed if entry not in showing], why)
    commands, problems = [], []
    pending = batches(reversed(showing))
    while pending:
        batch = pending.pop(0)
        try:
            commands += _uncover(ledger, batch, dry_run)
        except Problem as problem:
            if len(batch) > 1:  # one bad card must not keep the others set
                pending[:0] = [[entry] for entry in batch]
                continue
            [entry] = batch
            end_after(entry, _RETRY_UNDO_S)
            problems.append(
                f"could not undo {entry['kind']} on {entry['resource']}, and will retry: {problem}"
            )
        else:
            _retire(ledger, batch, why)
            if pending and not dry_run:  # a monitor waits for these readings, and the next batch may be slow
                with suppress(OSError):  # a full disk must not stop the undoing
                    ledger.save()
    if problems and why:
        raise Problem("; ".join(problems))
    return commands


def _retire(ledger: Ledger, entries: list[Entry], why: EndCode | None) -> None:
    for entry in entries:
        ledger.entries.remove(entry)
        ledger.ended.append({**entry, "ended": time.time(), "why": why or why_over(entry)})


def _uncover(ledger: Ledger, batch: list[Entry], dry_run: bool) -> list[Command]:
    """Bring back the entry below each, or else what the host had before bpfkit."""
    kind = kind_named(batch[0]["kind"])
    revived, their_states, undone, undoing = [], [], [], []
    for entry in batch:
        state = observe(entry)
        if below := ledger.stack(entry["kind"], entry["resource"])[:-1]:
            revived.append(below[-1])
            their_states.append(state)
        elif planned := kind.plan_undo(entry["resource"], state, entry["setting"], entry["original"]):
            undone.append(entry)
            undoing += planned
    commands = kind.merge(undoing)
    if not dry_run:
        for command in commands:
            kind.execute(command)
        for entry in undone:
            state = kind.read(entry["resource"], entry["setting"])
            if kind.remains(state, entry["setting"], entry["original"]):
                raise Problem("it is still there after it was removed")
    if revived:
        commands += plan(revived, their_states) if dry_run else enforce(ledger, revived)
    return commands
