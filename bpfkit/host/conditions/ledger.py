"""Who set what on this host, until when, and the way back. Root writes it; everybody may read it.

Entries on one resource form a stack. The last is in force, and when it ends the one below comes back.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bpfkit.host.base import Json, Problem, own_folder, read_json, write_json

FORMAT = 1
FOLDER = "/run/bpfkit"
_FILE = f"{FOLDER}/ledger.json"
_ENDED_KEPT_S = 120  # long enough for a run's monitor to take their last readings
_TOMBSTONES_KEPT_S = 24 * 3600


class Ledger:
    def __init__(self) -> None:
        stored = read_json(_FILE)
        if stored.get("format", FORMAT) > FORMAT:
            raise Problem(f"{_FILE} was written by a newer bpfkit; upgrade to work on this host")
        self.entries: list[Json] = stored.get("entries", [])
        self.ended: list[Json] = stored.get("ended", [])
        # When a change, or an owner's conditions of a kind, were undone.
        self.tombstones: dict[str, float] = stored.get("tombstones", {})

    def save(self) -> None:
        now = time.time()
        stored = {
            "format": FORMAT,
            "entries": self.entries,
            "ended": [entry for entry in self.ended if now - entry["ended"] < _ENDED_KEPT_S],
            "tombstones": {key: at for key, at in self.tombstones.items() if now - at < _TOMBSTONES_KEPT_S},
        }
        write_json(_FILE, stored, 0o644)

    def stack(self, kind: str, resource: str) -> list[Json]:
        return [entry for entry in self.entries if (entry["kind"], entry["resource"]) == (kind, resource)]

    def below(self, entry: Json) -> list[Json]:
        stack = self.stack(entry["kind"], entry["resource"])
        return stack[: stack.index(entry)]

    def of_change(self, change: str) -> list[Json]:
        return [entry for entry in self.entries if entry["change"] == change]

    def in_force(self) -> list[Json]:
        return list({(entry["kind"], entry["resource"]): entry for entry in self.entries}.values())


@contextmanager
def locked() -> Iterator[Ledger]:
    """The ledger, for changing. It is saved afterwards, whatever happens."""
    if os.geteuid() != 0:
        raise Problem("changing a condition needs root")
    lock = os.open(f"{own_folder(FOLDER, 0o755)}/lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger = Ledger()
        try:
            yield ledger
        finally:
            ledger.save()
    finally:
        os.close(lock)


def summary(entry: Json) -> Json:
    """An entry as users see it."""
    shown = ("kind", "resource", "owner", "run", "confirmed", "ends", "verified", "read_back", "drift")
    where = {
        key: entry["setting"][key]
        for key in ("interface", "gpu", "port", "class", "adapters")
        if key in entry["setting"]
    }
    return {**{key: entry.get(key) for key in shown}, **where, "value": entry["setting"]["value"]}


def summaries(entries: list[Json]) -> list[Json]:
    """Persistence mode is only a means to the other GPU settings, so it is left out."""
    return [summary(entry) for entry in entries if entry["kind"] != "gpu_persistence"]


def conditions_in_force() -> list[Json]:
    return summaries(Ledger().in_force())
