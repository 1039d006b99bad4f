"""Who set what on this host, until when, and the way back. Root writes it; everybody may read it.

Entries on one resource form a stack. The last is in force, and when it ends the one below comes back.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from bpfkit.common.files import own_folder, read_json, write_json
from bpfkit.errors import Problem
from bpfkit.host import locks

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import EndedEntry, Entry, Setting, StoredLedger

FORMAT = 1
FOLDER = "/run/bpfkit"
_FILE = f"{FOLDER}/ledger.json"
_ENDED_KEPT_S = 120  # long enough for a run's monitor to take their last readings
_TOMBSTONES_KEPT_S = 24 * 3600
# By kind. A tc limit once spared one size of acknowledgement, and had no tbf or serializer.
_ONCE_UNWRITTEN = {"tc": {"ack_sizes": [32], "mtu": None, "index": None}}


class Ledger:
    def __init__(self) -> None:
        empty: StoredLedger = {"format": FORMAT, "entries": [], "ended": [], "tombstones": {}}
        stored: StoredLedger = read_json(_FILE) or empty
        if stored["format"] > FORMAT:
            raise Problem(f"{_FILE} was written by a newer bpfkit", "upgrade to work on this host")
        _upgrade(stored)
        self.entries: list[Entry] = stored["entries"]
        self.ended: list[EndedEntry] = stored["ended"]
        # When a change, or an owner's conditions of a kind, were undone.
        self.tombstones = stored["tombstones"]

    def save(self) -> None:
        now = time.time()
        stored: StoredLedger = {
            "format": FORMAT,
            "entries": self.entries,
            "ended": [entry for entry in self.ended if now - entry["ended"] < _ENDED_KEPT_S],
            "tombstones": {key: at for key, at in self.tombstones.items() if now - at < _TOMBSTONES_KEPT_S},
        }
        write_json(_FILE, stored, 0o644)

    def stack(self, kind: str, resource: str) -> list[Entry]:
        return [entry for entry in self.entries if (entry["kind"], entry["resource"]) == (kind, resource)]

    def below(self, entry: Entry) -> list[Entry]:
        stack = self.stack(entry["kind"], entry["resource"])
        return stack[: stack.index(entry)]

    def of_change(self, change: str) -> list[Entry]:
        return [entry for entry in self.entries if entry["change"] == change]

    def in_force(self) -> list[Entry]:
        return list({(entry["kind"], entry["resource"]): entry for entry in self.entries}.values())


def _upgrade(stored: StoredLedger) -> None:
    """Fill in what earlier releases did not write. Their watchers read the result, so nothing is renamed."""
    entries = [*stored["entries"], *stored["ended"]]
    replaced = [old for entry in entries for old in entry.get("replaced", [])]
    for entry in [*entries, *replaced]:
        entry["setting"] = cast("Setting", {**_ONCE_UNWRITTEN.get(entry["kind"], {}), **entry["setting"]})


@contextmanager
def locked() -> Iterator[Ledger]:
    """Open the ledger for changing. It is saved afterwards, whatever happens."""
    if os.geteuid() != 0:
        raise Problem("changing a condition needs root")
    with locks.holding(f"{own_folder(FOLDER, 0o755)}/lock"):
        ledger = Ledger()
        try:
            yield ledger
        finally:
            ledger.save()
