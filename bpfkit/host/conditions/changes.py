"""A change to the conditions: provisional when applied, lasting when confirmed, and undone on request."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from bpfkit.errors import Problem
from bpfkit.host import nvidia, topology
from bpfkit.host.conditions import changer, watcher
from bpfkit.host.conditions.changer import Later
from bpfkit.host.conditions.enforce import batches, end, end_after, end_overdue, enforce, plan, why_over
from bpfkit.host.conditions.info import summaries
from bpfkit.host.conditions.kinds import KINDS, any_needs_root, kind_named
from bpfkit.host.conditions.ledger import Ledger, locked
from bpfkit.host.timing import grace_s, refuse_if_late
from bpfkit.host.tools import Command
from bpfkit.host.users import caller_name

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import (
        Ask,
        ConditionsChanged,
        Entry,
        ResetRequest,
        Scope,
        SetRequest,
        Setting,
    )
    from bpfkit.protocol.hosts import HostSettings

DEFAULT_DURATION_S = 24 * 3600
_SLOW_CALLS = 5  # of nvidia-smi, from a change's arrival until persistence mode has made it quick


def apply_conditions(host: HostSettings, request: SetRequest) -> ConditionsChanged:
    """Set all of the conditions or none. They lapse unless they are confirmed."""
    if not request["conditions"] and not request.get("later"):
        return _reply(Ledger())
    if not request.get("dry_run"):
        refuse_if_late(host, request["sent"])  # on arrival, as the lock and the tools may take long
    with _ledger_for(request) as ledger:
        if not request.get("dry_run"):
            end_overdue(ledger)
        with nvidia.one_reading():
            first = entries_for(host, request)
            cues, lifted = _later_settings(host, request, first)
            entries = first + lifted
            if not entries:
                return _reply(ledger)
            if not request.get("dry_run"):
                _refuse_if_undone(ledger, entries, topology.own_probe(host, request["peers"])["time"])
            work = [
                (batch, [_prepare(ledger, entry, entries, bool(request.get("force"))) for entry in batch])
                for batch in batches(first)
            ]
            for entry in lifted:
                _reserve(ledger, entry, bool(request.get("force")))
        for entry in entries:
            end_after(entry, _lapse_s(host, request))
        ledger.entries += entries
        if request.get("dry_run"):
            commands = [command for batch, states in work for command in plan(batch, states)]
            return _with_remarks(_reply(ledger, commands, entries))
        ledger.save()
        watcher.start(host, entries[0]["change"])
        commands = _enforce_all_or_none(ledger, work)
        if cues:
            _get_ready_for(cues, ledger, entries, host, request)
        for entry in entries:  # again: cold GPUs can take most of the time that was meant for confirming
            end_after(entry, _lapse_s(host, request))
        return _with_remarks(_reply(ledger, commands, entries))


def confirm_conditions(host: HostSettings, request: SetRequest) -> ConditionsChanged:
    """Keep a change that every host has applied. A run's conditions follow its process; others get a time."""
    replaces = request.get("replaces", [])
    if not request["conditions"] and not request.get("later") and not replaces:
        return _reply(Ledger())
    with locked() as ledger:
        entries = ledger.of_change(topology.own_probe(host, request["peers"])["change"])
        is_expected = any_needs_root(request["conditions"]) or request.get("later")
        if is_expected and (not entries or any(map(why_over, entries))):
            raise Problem("the change lapsed or was reset before all hosts had confirmed it", "try again")
        for entry in entries:
            entry["confirmed"] = True
            if entry["run"]:
                entry["follows"] = request["process"]
                entry["ends"] = None
            else:
                end_after(entry, float(request.get("duration_s") or DEFAULT_DURATION_S))
        if entries and not entries[0]["run"]:  # a run only covers what is below it, until it ends
            superseded = _superseded(ledger, entries)
            entries[0]["replaced"] = [{**old, "replaced": []} for old in superseded]
            end(ledger, superseded, "it was replaced")
        elsewhere = [entry for entry in _callers(ledger, replaces) if entry not in entries]
        return _reply(ledger, end(ledger, elsewhere, "it was replaced"), entries)


def undo_conditions(host: HostSettings, request: Scope) -> ConditionsChanged:
    """Take back one change, also one that has yet to arrive."""
    change = topology.own_probe(host, request["peers"])["change"]
    with locked() as ledger:
        ledger.tombstones[change] = time.time()
        for entry in ledger.of_change(change):  # confirmed here, but not on every host
            revived = [old for old in entry.pop("replaced", []) if old["change"] not in ledger.tombstones]
            ledger.entries[:0] = revived
            ledger.save()
            for old_change in {old["change"] for old in revived}:
                watcher.start(host, old_change)
        return _reply(ledger, end(ledger, ledger.of_change(change), "it was undone"))


def reset_conditions(host: HostSettings, request: ResetRequest) -> ConditionsChanged:
    """Undo all the caller's conditions of some kinds; when forced, everybody's."""
    kinds = request.get("kinds") or KINDS.names()
    with _ledger_for(request) as ledger:
        doomed = _to_reset(ledger, kinds, request)
        if not request.get("dry_run"):
            for kind in kinds:
                ledger.tombstones[f"{caller_name()} {kind}"] = time.time()
            end_overdue(ledger, sparing=doomed)  # so that the reply names them
        reply = _reply(ledger, end(ledger, doomed, "it was reset", bool(request.get("dry_run"))), doomed)
        reply["notes"] = [
            f"left {entry['owner']}'s {entry['kind']} on {_place(entry)}; --force removes it too"
            for entry in ledger.entries
            if entry["kind"] in kinds and entry["owner"] != caller_name() and _is_exclusive(entry)
        ]
        if request.get("driver_defaults") and not doomed:
            if not request.get("dry_run"):
                ledger.save()  # the kinds read it
            for kind in kinds:
                restored = kind_named(kind).restore_defaults(host, request)
                reply["changed"] |= restored["changed"]
                reply["commands"] += restored.get("commands", [])
                reply["notes"] += restored.get("notes", [])
        return reply


def entries_for(host: HostSettings, request: SetRequest, *, needing_root: bool = True) -> list[Entry]:
    """Spell out the conditions that go into the ledger, or else those that a job's launcher holds."""
    asks: dict[str, Ask] = {}
    for ask in request["conditions"]:
        for kind in (*kind_named(ask["kind"]).needs, ask["kind"]):
            if kind_named(kind).needs_root == needing_root:
                asks[kind] = ask
    return [
        _new_entry(host, request, kind, resource, setting)
        for kind, ask in asks.items()
        for resource, setting in kind_named(kind).settings(ask, host, request).items()
    ]


def _new_entry(host: HostSettings, request: SetRequest, kind: str, resource: str, setting: Setting) -> Entry:
    return {
        "change": topology.own_probe(host, request["peers"])["change"],
        "owner": caller_name(),
        "run": request.get("run"),
        "kind": kind,
        "resource": resource,
        "setting": setting,
        "original": {},
        "confirmed": False,
        "ends": None,
        "ends_monotonic": 0,
        "follows": None,
    }


def _later_settings(
    host: HostSettings, request: SetRequest, first: list[Entry]
) -> tuple[dict[int, Later], list[Entry]]:
    """Check and spell out each cue, and make lifted entries for the kinds that the run begins without."""
    cues, entries = {}, {entry["kind"]: entry for entry in first}
    settings: dict[str, Setting] = {}  # by the ask, since a trace has thousands of parts
    checked: set[str] = set()
    for later in request.get("later", []):
        name = later["kind"]
        ask: Ask = later["ask"] or {
            "kind": name,
            "value": kind_named(name).some_value,
        }  # to find its resource
        if repr(ask) not in settings:
            # Whether colleagues are in the way is the same for each value.
            scope: SetRequest = {**request, "force": bool(request.get("force")) or name in checked}
            [(resource, setting)] = kind_named(name).settings(ask, host, scope).items()
            checked.add(name)
            entries.setdefault(name, {**_new_entry(host, request, name, resource, setting), "lifted": True})
            settings[repr(ask)] = setting
        cues[later["cue"]] = Later(name, settings[repr(ask)] if later["ask"] else None, later["is_temporary"])
    for name in {cue.kind for cue in cues.values()}:
        entries[name].setdefault("lifted", False)
        entries[name]["turn"] = 0
    return cues, [entry for entry in entries.values() if entry not in first]


def _get_ready_for(
    cues: dict[int, Later], ledger: Ledger, entries: list[Entry], host: HostSettings, request: SetRequest
) -> None:
    """Try each kind's lowest value once, so that a missing module shows before the job starts."""
    changing = [entry for entry in entries if "turn" in entry]
    try:
        for entry in changing:
            first = None if entry["lifted"] else entry["setting"]
            own = (cue.setting for cue in cues.values() if cue.kind == entry["kind"] and cue.setting)
            changer.switch(ledger, entry, min(own, key=lambda setting: setting["value"], default=first))
            changer.switch(ledger, entry, first)
        index = [peer["name"] for peer in request["peers"]].index(host["name"])
        changer.start(f"{index}-{request['run']}", changing, cues)
    except Exception:
        with suppress(Problem):
            end(ledger, entries, "it could not be set")
        raise


def _lapse_s(host: HostSettings, request: SetRequest) -> float:
    """Allow for the host with the slowest nvidia-smi, which must be done before any can confirm."""
    jobs = filter(None, (peer["job"] for peer in request["peers"]))
    return grace_s(host) + _SLOW_CALLS * max((job.get("gpu_query_s", 0) for job in jobs), default=0)


def _refuse_if_undone(ledger: Ledger, entries: list[Entry], probed_at: float) -> None:
    last_reset = max(ledger.tombstones.get(f"{entry['owner']} {entry['kind']}", 0) for entry in entries)
    if entries[0]["change"] in ledger.tombstones or last_reset > probed_at:
        raise Problem("the change was refused: it had been undone before it arrived")


def _prepare(ledger: Ledger, entry: Entry, change: list[Entry], force: bool) -> object:
    """Check that the resource is ours to change, note the way back, and return its state."""
    kind, resource = kind_named(entry["kind"]), entry["resource"]
    stack = ledger.stack(entry["kind"], resource)
    if _is_exclusive(entry) and not force:
        for held in stack:
            if not why_over(held):  # a dry run meets what a real change would have ended first
                _refuse_if_held(held, entry)
    state = kind.read(resource, entry["setting"])
    way_back = kind.way_back(resource, state)
    entry["original"] = stack[0]["original"] if stack else way_back
    return kind.expect(state, change[: change.index(entry)])


def _reserve(ledger: Ledger, entry: Entry, force: bool) -> None:
    """Prepare a lifted entry. What its owner has set by hand holds on until a cue is due."""
    _prepare(ledger, entry, [entry], force)
    for below in ledger.stack(entry["kind"], entry["resource"])[-1:]:
        if below["owner"] == entry["owner"] and not below["run"]:
            entry["setting"], entry["lifted"] = below["setting"], False


def _refuse_if_held(held: Entry, entry: Entry) -> None:
    if held["owner"] == entry["owner"] and not (held["run"] and entry["run"]):
        return
    if held["run"]:
        until = f"run {held['run']} ends"
    else:
        until = time.strftime("%F %R %Z", time.localtime(held["ends"]))
    raise Problem(
        f"{held['owner']} has set {held['kind']} on {_place(held)} until {until}",
        "wait, or pass --force to replace it",
    )


def _enforce_all_or_none(ledger: Ledger, work: list[tuple[list[Entry], list[object]]]) -> list[Command]:
    commands: list[Command] = []
    touched: list[Entry] = []
    for count, (batch, states) in enumerate(work, 1):
        touched += batch
        try:
            commands += enforce(ledger, batch, states)
        except Exception:
            for untouched in (entry for later, _ in work[count:] for entry in later):
                ledger.entries.remove(untouched)
            with suppress(Problem):
                end(ledger, touched, "it could not be set")
            raise
    return commands


def _superseded(ledger: Ledger, entries: list[Entry]) -> list[Entry]:
    """List what lies below these entries, except for an auxiliary one that another setting still needs."""
    below = [old for entry in entries for old in ledger.below(entry)]
    still_needed = {
        (entry["change"], entry["resource"])
        for entry in ledger.entries
        if entry not in below and _is_exclusive(entry)
    }
    return [
        old for old in below if _is_exclusive(old) or (old["change"], old["resource"]) not in still_needed
    ]


def _to_reset(ledger: Ledger, kinds: Collection[str], request: ResetRequest) -> list[Entry]:
    if request.get("force"):
        doomed = [entry for entry in ledger.entries if entry["kind"] in kinds]
    else:
        doomed = _callers(ledger, kinds)
    gpus = request.get("gpus")
    if request.get("only_these_gpus") and isinstance(gpus, list):
        doomed = [entry for entry in doomed if entry["setting"].get("gpu") in [None, *gpus]]
    if "only_this_run" in request:
        doomed = [entry for entry in doomed if entry["run"] == request["only_this_run"]]
    return doomed


def _ledger_for(scope: Scope) -> AbstractContextManager[Ledger]:
    return nullcontext(Ledger()) if scope.get("dry_run") else locked()


def _callers(ledger: Ledger, kinds: Collection[str]) -> list[Entry]:
    return [entry for entry in ledger.entries if entry["kind"] in kinds and entry["owner"] == caller_name()]


def _is_exclusive(entry: Entry) -> bool:
    """Tell whether a second setting on the resource replaces this one."""
    return not kind_named(entry["kind"]).is_auxiliary


def _place(entry: Entry) -> str:
    return f"GPU {entry['setting']['gpu']}" if "gpu" in entry["setting"] else entry["resource"]


def _with_remarks(reply: ConditionsChanged) -> ConditionsChanged:
    """Add what the kinds say of their conditions, where the change has touched the same scope."""
    in_force, scopes = reply["in_force"], {kind_named(held["kind"]).scope for held in reply["conditions"]}
    touched = (held for held in in_force if kind_named(held["kind"]).scope in scopes)
    remarks = (remark for held in touched for remark in kind_named(held["kind"]).remarks(held, in_force))
    return {**reply, "notes": [f"warning: {remark}" for remark in dict.fromkeys(remarks)]}


def _reply(
    ledger: Ledger, commands: Sequence[Command] = (), entries: Sequence[Entry] = ()
) -> ConditionsChanged:
    return {
        "changed": bool(commands),
        "commands": [str(command) for command in commands],
        "conditions": summaries(entries),
        "in_force": summaries(ledger.in_force()),
    }
