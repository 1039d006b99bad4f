"""The lab's folder: what is in it, and the record that marks it as a lab's."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bpfkit.common.lab_files import CONTENTS, FORMAT_KEY, RECORD
from bpfkit.errors import InputError
from bpfkit.lab.options import LabOptions
from bpfkit.lab.skeleton import write
from bpfkit.storage import drafts_of

FORMAT = 1


@dataclass(frozen=True)
class LabRecord:
    options: LabOptions
    password: str
    pids: dict[str, int] = field(default_factory=dict)  # Empty until every host is up.


def save(folder: Path, record: LabRecord) -> None:
    write(folder / RECORD, json.dumps({FORMAT_KEY: FORMAT, **asdict(record)}, indent=2) + "\n", 0o600)


def load(folder: Path) -> LabRecord | None:
    path = folder / RECORD
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored[FORMAT_KEY] == FORMAT:
            options = LabOptions(**stored["options"] | {"share": tuple(stored["options"]["share"])})
            return LabRecord(options, stored["password"], stored["pids"])
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path}: not a lab's record in format {FORMAT}; empty the folder, or use another --dir")


def check_usable(folder: Path) -> None:
    """Refuse a folder in which somebody's file has one of the names that `lab down` deletes."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: not a folder; choose another --dir")
    taken = [name for name in CONTENTS if os.path.lexists(folder / name)]
    if taken and load(folder) is None:
        raise InputError(f"{folder / taken[0]}: already there and not a lab's; choose another --dir")


def clear(folder: Path) -> None:
    """Delete a lab's files, and nothing else in the folder."""
    if load(folder) is None:
        return
    for name in CONTENTS:
        for draft in drafts_of(folder / name):
            draft.unlink()
        if (folder / name).is_dir():
            shutil.rmtree(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
