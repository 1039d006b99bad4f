"""Sees one change undone when its time or its run is over, with no controller. Meanwhile it checks on it.

It is a fork of the root process that made the change, so its code is read from no file at all.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.errors import Problem
from bpfkit.host import nvidia, processes
from bpfkit.host.conditions.enforce import end, end_overdue, observe, why_over
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.ledger import Ledger, locked
from bpfkit.host.waking import wake_copies

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Entry
    from bpfkit.protocol.hosts import HostSettings, Nothing, Outcome, ProcessId

_RUN_POLL_S = 0.05
_IDLE_POLL_S = 0.5


def start(host: HostSettings, change: str) -> None:
    """Under Slurm, a change that follows no job ends with its step, and so with the allocation."""
    step = processes.identify(os.getpid()) if host.get("slurm") else None
    processes.detach(lambda: _watch(change, step))


def undo_overdue(host: HostSettings, request: Nothing) -> Outcome:
    """Do what watchers that are stuck or dead have left undone."""
    with locked() as ledger:
        end_overdue(ledger)
        left = [entry["kind"] for entry in ledger.entries if why_over(entry)]
    wake_copies()
    if left:
        raise Problem(f"{', '.join(dict.fromkeys(left))} could not be undone")
    return {"changed": True}


def _watch(change: str, step: ProcessId | None) -> None:
    processes.leave_the_login_session()
    told_to_end: list[int] = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _frame: told_to_end.append(number))
    tried: dict[tuple[str, str], float] = {}
    entries: list[Entry] = []
    while True:
        _pause(entries[0] if entries else None)
        # Nothing may end the watcher while its change is in the ledger: not a full disk, not a hung tool.
        with suppress(Exception):
            ledger = Ledger()
            entries = ledger.of_change(change)
            if not entries:
                return
            has_outlived_step = step and not entries[0]["follows"] and not processes.is_alive(step)
            must_end = bool(told_to_end or has_outlived_step)
            if must_end or any(map(why_over, entries)):
                _undo(change, must_end)
                continue
            began = time.monotonic()
            with nvidia.one_reading():
                for due in [entry for entry in entries if _check_is_due(ledger, entry, tried)]:
                    tried[due["kind"], due["resource"]] = began
                    _check(due)


def _pause(entry: Entry | None) -> None:
    if entry and entry["follows"] and processes.is_alive(entry["follows"]):
        processes.pause_while_alive(entry["follows"], _IDLE_POLL_S)
    else:
        time.sleep(_IDLE_POLL_S if entry and not entry["run"] else _RUN_POLL_S)


def _undo(change: str, told_to_end: bool) -> None:
    with locked() as ledger:
        if told_to_end:
            end(ledger, ledger.of_change(change), "its watcher was told to end")
        end(ledger, [entry for entry in ledger.of_change(change) if why_over(entry)], None)


def _check(entry: Entry) -> None:
    """Refresh an entry's reading. It is taken without the lock, so that a slow tool holds up nobody."""
    if not entry["confirmed"]:  # it is still being set, here or on another host
        return
    checked = entry.copy()
    observe(checked)
    with locked() as ledger:
        if entry in ledger.in_force():  # else it changed meanwhile, and the reading is of something else
            ledger.entries[ledger.entries.index(entry)] = checked


def _check_is_due(ledger: Ledger, entry: Entry, tried: dict[tuple[str, str], float]) -> bool:
    last = tried.setdefault((entry["kind"], entry["resource"]), time.monotonic())
    return time.monotonic() - last > kind_named(entry["kind"]).check_every_s and entry in ledger.in_force()
