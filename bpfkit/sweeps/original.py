"""What a sweep from an artifact keeps of the original, so that a report can compare the two."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bpfkit.common.format import listed
from bpfkit.protocol.jobs import Until
from bpfkit.records.run import Run
from bpfkit.storage import write_atomically
from bpfkit.sweeps.journal import Journal, read_stored
from bpfkit.sweeps.snapshot import Gathered
from bpfkit.sweeps.versions import Rerun, Version

FORMAT = 1
FILE_NAME = "original.json"

Setup = dict[str, str]  # in words, such as {"GPUs": "NVIDIA A100"}


class Original(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    name: str
    rows: list[dict[str, Any]]  # of its results.csv, on this sweep's axes
    setup: Setup
    until: Until | None
    changed: list[str]  # the settings that flags have overridden


class Origin(NamedTuple):
    """An artifact, as far as a sweep needs it."""

    id: str
    original: Original
    code: Mapping[int, Gathered]  # by version
    reruns: list[Rerun]

    def begin(self, journal: Journal) -> None:
        """Give a new journal the earlier versions of the code. The newest is the project's."""
        state, newest = journal.state, self.code[max(self.code)].snapshot
        state.reruns = self.reruns
        state.versions = [Version() for _ in range(max(self.code))]
        for number, code in self.code.items():
            version = state.versions[number - 1]
            version.snapshot = code.snapshot
            version.compared = {
                name: file.digest
                for name, file in code.snapshot.files.items()
                if name in state.identity.code or newest.files.get(name) != file
            }

    def store(self, journal: Journal) -> None:
        journal.save()
        write_atomically(journal.folder / FILE_NAME, msgspec.json.encode(self.original) + b"\n")
        for code in self.code.values():
            code.store(journal.folder, code.snapshot)


def original_of(folder: Path) -> Original | None:
    file = folder / FILE_NAME
    advice = "repeat the sweep's command to write it again"
    return read_stored(file, Original, FORMAT, advice) if file.exists() else None


def setup_of(runs: Sequence[Run]) -> Setup:
    """Word what most often explains why two sweeps of one job differ."""
    hosts = [host for run in runs for host in run.hosts]
    return {
        "hosts": listed(sorted("emulated" if run.emulated else "real" for run in runs)),
        "GPUs": listed(sorted(gpu["name"] for host in hosts for gpu in host.get("gpus", []))) or "none",
        "limiter": listed(sorted(run.conditions.limiter or "" for run in runs)),
        "PyTorch": listed(sorted((host.get("versions") or {}).get("torch") or "" for host in hosts)),
    }
