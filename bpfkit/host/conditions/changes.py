"""A change to the conditions: provisional when applied, lasting when confirmed, and undone on request."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager, nullcontext, suppress

from bpfkit.host import topology
from bpfkit.host.base import Command, Json, Problem, caller_uid, user_name
from bpfkit.host.conditions import watcher
from bpfkit.host.conditions.control import KINDS, control_for
from bpfkit.host.conditions.enforce import end, end_after, end_overdue, enforce, why_over
from bpfkit.host.conditions.ledger import Ledger, locked, summaries
from bpfkit.host.timing import grace_s, refuse_if_late

DEFAULT_DURATION_S = 24 * 3600


def apply_conditions(request: Json) -> Json:
    entries = _entries_for(request)
    if not entries:
        return _reply(Ledger(), [], [])
    with _ledger_for(request) as ledger:
        if not request.get("dry_run"):
            _refuse_if_stale(ledger, entries, request)
            end_overdue(ledger)
        states = [_prepare(ledger, entry, request) for entry in entries]
        ledger.entries += entries
        if request.get("dry_run"):
            plans = [
                control_for(e["kind"]).plan(e["resource"], s, e["setting"]) for e, s in zip(entries, states)
            ]
            commands = [command for plan in plans for command in plan]
        else:
            ledger.save()
            watcher.start(entries[0]["change"])
            commands = _enforce_all_or_none(ledger, entries, states)
            for entry in entries:  # eight GPUs can take most of the time that was meant for confirming
                end_after(entry, grace_s(request))
        return _reply(ledger, commands, entries)


def _enforce_all_or_none(ledger: Ledger, entries: list[Json], states: list[Json]) -> list[Command]:
    commands: list[Command] = []
    for count, (entry, state) in enumerate(zip(entries, states), 1):
        try:
            commands += enforce(ledger, entry, state)
        except Exception:
            for untouched in entries[count:]:
                ledger.entries.remove(untouched)
            with suppress(Problem):
                end(ledger, entries[:count], "it could not be set")
            raise
    return commands


def confirm_conditions(request: Json) -> Json:
    """Every host has applied the change. A run's conditions now follow its process; others get their time."""
    if not request["conditions"] and not request.get("replaces"):
        return _reply(Ledger(), [], [])
    with locked() as ledger:
        entries = ledger.of_change(topology.own_probe(request)["change"])
        if request["conditions"] and (not entries or any(map(why_over, entries))):
            raise Problem("the change lapsed or was reset before all hosts had confirmed it; try again")
        for entry in entries:
            entry["confirmed"] = True
            if entry["run"]:
                entry.update(follows=request["process"], ends=None)
            else:
                end_after(entry, float(request.get("duration_s") or DEFAULT_DURATION_S))
        if entries and not entries[0]["run"]:  # a run only covers what is below it, until it ends
            superseded = _superseded(ledger, entries)
            entries[0]["replaced"] = [{**old, "replaced": []} for old in superseded]
            end(ledger, superseded, "it was replaced")
        elsewhere = [entry for entry in _owned(ledger, request.get("replaces", [])) if entry not in entries]
        return _reply(ledger, end(ledger, elsewhere, "it was replaced"), entries)


def _superseded(ledger: Ledger, entries: list[Json]) -> list[Json]:
    """What lies below these entries, except for the persistence mode that another setting still needs."""
    below = [old for entry in entries for old in ledger.below(entry)]
    still_needed = {
        (entry["change"], entry["resource"])
        for entry in ledger.entries
        if entry not in below and _is_exclusive(entry)
    }
    return [
        old for old in below if _is_exclusive(old) or (old["change"], old["resource"]) not in still_needed
    ]


def undo_conditions(request: Json) -> Json:
    """Take back one change, also one that has yet to arrive."""
    change = topology.own_probe(request)["change"]
    with locked() as ledger:
        ledger.tombstones[change] = time.time()
        for entry in ledger.of_change(change):  # confirmed here, but not on every host
            revived = [old for old in entry.pop("replaced", []) if old["change"] not in ledger.tombstones]
            ledger.entries[:0] = revived
            ledger.save()
            for old_change in {old["change"] for old in revived}:
                watcher.start(old_change)
        return _reply(ledger, end(ledger, ledger.of_change(change), "it was undone"), [])


def reset_conditions(request: Json) -> Json:
    """Undo all the caller's conditions of some kinds; when forced, everybody's."""
    kinds = request.get("kinds") or KINDS
    with _ledger_for(request) as ledger:
        if not request.get("dry_run"):
            ledger.tombstones.update({f"{_caller()} {kind}": time.time() for kind in kinds})
            end_overdue(ledger)
        of_kinds = [entry for entry in ledger.entries if entry["kind"] in kinds]
        doomed = of_kinds if request.get("force") else _owned(ledger, kinds)
        if request.get("only_these_gpus") and isinstance(request["gpus"], list):
            doomed = [entry for entry in doomed if entry["setting"].get("gpu") in [None, *request["gpus"]]]
        if request.get("only_this_run"):
            doomed = [entry for entry in doomed if entry["run"] == request["only_this_run"]]
        commands = end(ledger, doomed, "it was reset", bool(request.get("dry_run")))
        notes = [
            f"left {e['owner']}'s {e['kind']} on {_place(e)}; --force removes it too"
            for e in of_kinds
            if e in ledger.entries and e["owner"] != _caller() and _is_exclusive(e)
        ]
        if request.get("driver_defaults") and not doomed:
            from bpfkit.host.conditions.gpu import release_idle_gpus

            commands, remarks = release_idle_gpus(ledger, request)
            notes += remarks
        return {**_reply(ledger, commands, doomed), "notes": notes}


def _ledger_for(request: Json) -> AbstractContextManager[Ledger]:
    return nullcontext(Ledger()) if request.get("dry_run") else locked()


def _owned(ledger: Ledger, kinds: list[str] | tuple[str, ...]) -> list[Json]:
    return [e for e in ledger.entries if e["kind"] in kinds and e["owner"] == _caller()]


def _caller() -> str:
    return user_name(caller_uid())


def _is_exclusive(entry: Json) -> bool:
    return entry["kind"] not in KINDS or control_for(entry["kind"]).exclusive


def _entries_for(request: Json) -> list[Json]:
    probe = topology.own_probe(request)
    asks = {}
    for ask in request["conditions"]:
        asks.update(dict.fromkeys((*control_for(ask["kind"]).needs, ask["kind"]), ask))
    entry = {"change": probe["change"], "owner": _caller(), "run": request.get("run")}
    return [
        {**entry, "kind": kind, "resource": resource, "setting": setting, "confirmed": False}
        for kind, ask in asks.items()
        for resource, setting in control_for(kind).settings(ask, request).items()
    ]


def _refuse_if_stale(ledger: Ledger, entries: list[Json], request: Json) -> None:
    probe = topology.own_probe(request)
    resets = (ledger.tombstones.get(f"{entry['owner']} {entry['kind']}", 0) for entry in entries)
    if probe["change"] in ledger.tombstones or max(resets) > probe["time"]:
        raise Problem("the change was refused: it had been undone before it arrived")
    refuse_if_late(request)


def _prepare(ledger: Ledger, entry: Json, request: Json) -> Json:
    """Check that the resource is ours to change, note the way back, and return its state."""
    control, resource = control_for(entry["kind"]), entry["resource"]
    stack = ledger.stack(entry["kind"], resource)
    if control.exclusive and not request.get("force"):
        for held in stack:
            if not why_over(held):  # a dry run meets what a real change would have ended first
                _refuse_if_held(held, entry)
    state = control.read(resource, entry["setting"])
    way_back = control.way_back(resource, state)
    entry["original"] = stack[0]["original"] if stack else way_back
    end_after(entry, grace_s(request))
    return state


def _refuse_if_held(held: Json, entry: Json) -> None:
    if held["owner"] == entry["owner"] and not (held["run"] and entry["run"]):
        return
    until = (
        f"run {held['run']} ends" if held["run"] else time.strftime("%F %R %Z", time.localtime(held["ends"]))
    )
    raise Problem(
        f"{held['owner']} has set {held['kind']} on {_place(held)} until {until}; "
        "wait, or pass --force to replace it"
    )


def _place(entry: Json) -> str:
    return f"GPU {entry['setting']['gpu']}" if "gpu" in entry["setting"] else str(entry["resource"])


def _reply(ledger: Ledger, commands: list[Command], entries: list[Json]) -> Json:
    return {
        "changed": bool(commands),
        "commands": [str(command) for command in commands],
        "conditions": summaries(entries),
        "in_force": summaries(ledger.in_force()),
    }
