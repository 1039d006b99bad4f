"""A file to read. Workers import this, so it stands apart from the records, which are slow to load."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class TraceFile:
    name: PurePosixPath  # As users see it: relative to its run, or else to what they named.
    path: Path
    # Of a file that holds several ranks: which process is meant, and how many come before it.
    process: int = 0
    place: int = 0

    @property
    def host(self) -> str | None:
        folders = self.name.parts[:-1]
        return folders[folders.index("hosts") + 1] if "hosts" in folders[:-1] else None
