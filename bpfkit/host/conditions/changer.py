"""Changes a run's conditions when its launcher says that a cue is due. It is a fork of root's host program.

Each kind that will change has its entry in the ledger from the run's start, *lifted* while it has no value.
So nobody else can take the resource meanwhile, and the run's watcher undoes whatever holds at the end.
The launcher only ever names a cue: the settings were checked before the run, and stay here.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.conditions.enforce import enforce, observe, why_over
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.ledger import Ledger, locked
from bpfkit.host.punctual import make_punctual
from bpfkit.host.users import caller_uid

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Entry, Setting

_POLL_S = 0.5
_STARTS_WITHIN_S = 5
_CREDENTIALS = struct.Struct("iII")  # process, user, group


class Later(NamedTuple):
    kind: str
    setting: Setting | None  # None lifts the condition
    is_temporary: bool


class _Begun:
    """A cue that has begun, with what it has met while no temporary one covered it."""

    def __init__(self, cue: int, due: float) -> None:
        self.cue, self.due = cue, due
        self.seen: dict[str, float] = {}


class _Changing:
    """What is asked of one kind right now."""

    def __init__(self, lasting: Setting | None) -> None:
        self.lasting = lasting
        self.cues: list[_Begun] = []  # a lasting one, a temporary one above it, or both
        self.counts: dict[str, float] = {}  # as the last change left them
        self.drained_at: float | None = None  # when a lifted condition's queues can go


def switch(ledger: Ledger, entry: Entry, setting: Setting | None, state: object = None) -> None:
    """Give an entry another setting, and read it back. A lifted one keeps its last, for the undo."""
    entry["setting"], entry["lifted"], entry["verified"] = setting or entry["setting"], not setting, False
    enforce(ledger, [entry], [] if state is None else [state])


def start(name: str, entries: Sequence[Entry], cues: Mapping[int, Later]) -> None:
    """Return once it listens, so that the name cannot be another user's."""
    address = f"\0bpfkit-conditions-{name}"[:100]  # root may not be able to read the user's store
    process = processes.identify(processes.detach(lambda: _Changer(entries, cues).serve(address)))
    deadline = time.monotonic() + _STARTS_WITHIN_S
    while processes.is_alive(process) and time.monotonic() < deadline:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
            line.settimeout(_STARTS_WITHIN_S)
            line.connect(address)
            if _other_end(line)[0] == process["pid"]:
                return
        time.sleep(0.005)
    raise Problem("the process that changes the conditions during the run could not start", "try again")


class _Changer:
    def __init__(self, entries: Sequence[Entry], cues: Mapping[int, Later]) -> None:
        self._change, self._cues = entries[0]["change"], cues
        self._kinds = {one["kind"]: _Changing(None if one["lifted"] else one["setting"]) for one in entries}

    def serve(self, address: str) -> None:
        processes.leave_the_login_session()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        make_punctual()
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(address)
        listener.listen()
        lines = [listener]
        while Ledger().of_change(self._change):
            waits = [one.drained_at - time.monotonic() for one in self._kinds.values() if one.drained_at]
            for line in select.select(lines, [], [], max(min([_POLL_S, *waits]), 0))[0]:
                if line is listener:
                    asker = listener.accept()[0]
                    if _other_end(asker)[1] in (0, caller_uid()):
                        lines.append(asker)
                    else:
                        asker.close()
                elif not self._answer(line):
                    lines.remove(line)
                    line.close()
            if not select.select(lines, [], [], 0)[0]:  # a cue that is due goes first
                self._remove_drained()
            with suppress(ChildProcessError):  # serializers and delay lines that have ended
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def _answer(self, line: socket.socket) -> bool:
        """Carry out one request, and tell whether more may follow."""
        try:
            request = json.loads(line.recv(1024))
            if request["do"] == "close":
                told = [one for kind in self._kinds for one in self._last_readings(kind)]
            else:
                told = self._carry_out(request["do"] == "begin", _Begun(request["cue"], request["due"]))
            for happening in told:
                line.send(json.dumps(happening).encode())
            return bool(request["do"] != "close")
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def _carry_out(self, begins: bool, asked: _Begun) -> list[dict[str, Any]]:
        later = self._cues[asked.cue]
        kind = self._kinds[later.kind]
        if begins:  # a lasting change replaces all, and a temporary one another such
            over = [one for one in kind.cues if self._cues[one.cue].is_temporary or not later.is_temporary]
        else:
            over = [one for one in kind.cues if one.cue == asked.cue and later.is_temporary]
            if not over:
                return []
        try:
            with locked() as ledger:
                entry = self._entry(ledger, later.kind)
                state = self._take_reading(entry)
                drift = entry["drift"]  # which a change would hide
                if not (begins and drift):
                    at = self._set(ledger, entry, later.setting if begins else kind.lasting, state)
            if drift:
                raise Problem(f"something else had changed {kind_named(later.kind).title(None)}: {drift}")
        except (Problem, OSError) as problem:
            why = str(problem) if begins else f"it did not end as asked: {problem}"
            return [{**_line("missed", asked, time.time()), "why": why}]
        kind.cues = [one for one in kind.cues if one not in over]
        told = [{**_line("ended", one, at), "seen": one.seen} for one in over]
        if begins:
            kind.cues.append(asked)
            kind.lasting = kind.lasting if later.is_temporary else later.setting
            read_back = 0 if entry["lifted"] else entry.get("read_back") or 0
            told.append({**_line("began", asked, at), "seen": {"read_back": read_back}})
        return told

    def _set(self, ledger: Ledger, entry: Entry, setting: Setting | None, state: object) -> float:
        """Return when the setting took hold."""
        name, kind = entry["kind"], self._kinds[entry["kind"]]
        if setting == (None if entry["lifted"] else entry["setting"]):
            return time.time()
        setting = setting and kind_named(name).when_due(setting)
        entry["turn"] += 1
        for sibling in ledger.of_change(self._change):  # so the watcher drops what it was reading meanwhile
            sibling["touched"] = time.time()
        easing = None if setting else kind_named(name).easing(entry["setting"])
        switch(ledger, entry, easing[0] if easing else setting, state)
        entry["lifted"] = not setting
        kind.drained_at = time.monotonic() + easing[1] if easing else None
        kind.counts = _counts(entry, entry["observed_from"])
        return entry["touched"]

    def _take_reading(self, entry: Entry) -> object:
        """Add what has passed since the last change to the cue that holds."""
        kind, state = self._kinds[entry["kind"]], observe(entry)
        if kind.cues:
            seen = kind.cues[-1].seen
            for key, count in _counts(entry, entry["observed"]).items():
                seen[key] = seen.get(key, 0) + count - kind.counts.get(key, count)
        kind.counts = _counts(entry, entry["observed_from"])
        return state

    def _last_readings(self, name: str) -> list[dict[str, Any]]:
        over = self._kinds[name].cues
        if over:
            with suppress(Problem, OSError):
                self._take_reading(self._entry(Ledger(), name))
        self._kinds[name].cues = []
        return [{**_line("ended", one, time.time()), "seen": one.seen} for one in over]

    def _remove_drained(self) -> None:
        for name, kind in self._kinds.items():
            if kind.drained_at and kind.drained_at <= time.monotonic():
                kind.drained_at = None
                with suppress(Problem, OSError), locked() as ledger:  # what stays holds nothing back
                    switch(ledger, self._entry(ledger, name), None)

    def _entry(self, ledger: Ledger, name: str) -> Entry:
        for entry in ledger.in_force():
            if (entry["change"], entry["kind"]) == (self._change, name) and not why_over(entry):
                return entry
        raise Problem(f"{kind_named(name).title(None)} had been reset or replaced")


def _counts(entry: Entry, at: float) -> dict[str, float]:
    """A reading takes time, so `at` is its start or its end: the widest span cannot overstate a rate."""
    counts = {"seconds": at}
    if not entry["lifted"]:
        counts["bytes"] = entry.get("bytes") or 0
        if held := entry.get("delayed"):
            counts.update(packets=held["packets"], lost=held["lost"], overflowed=held["overflowed"])
            counts["late_s"] = held["late_s"]
    return counts


def _line(kind: str, begun: _Begun, at: float) -> dict[str, Any]:
    return {"kind": kind, "cue": begun.cue, "due": begun.due, "time": at}


def _other_end(line: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
