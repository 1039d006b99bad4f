"""A table of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from bpfkit.ui.wording import MISSING

WORD_COLUMNS = {"host", "kind", "name", "operation", "condition", "what", ""}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footnotes: Sequence[str] = ()

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if any(row[i] not in (MISSING, "") for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return Table(self.title, [self.header[i] for i in kept], rows, self.footnotes)
