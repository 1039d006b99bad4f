"""results.csv, which its user may have rearranged, annotated or saved from a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bpfkit.errors import InputError
from bpfkit.storage import csv_cell, locked, write_atomically

FILE_NAME = "results.csv"
_BYTE_ORDER_MARK = "\ufeff"


class _Table(NamedTuple):
    separator: str
    rows: list[list[str]]
    heading: list[str]  # one of the rows, as a title may stand above it


def add_row(path: Path, row: Mapping[str, object], first_columns: Sequence[str]) -> None:
    """Add a run's row under the file's own headings, once. The file gains each column that has a value."""
    path = path.resolve()
    with locked(path.with_name(f".{path.name}.lock")):
        # Bytes of another encoding go back as they came.
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        text = text.removeprefix(mark)
        columns = list(dict.fromkeys([*first_columns, *row]))
        table = _parse(text, columns, path) if text.strip() else _Table(",", [columns], columns)
        if not _append(table, row):
            return
        written = io.StringIO()
        csv.writer(written, delimiter=table.separator).writerows(table.rows)
        write_atomically(path, (mark + written.getvalue()).encode(errors="surrogateescape"))


def _parse(text: str, columns: Sequence[str], path: Path) -> _Table:
    for separator in ",;\t":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True))
        except csv.Error:
            continue
        for cells in rows:
            if sum(_column_named(cell, columns) is not None for cell in cells) >= 2:
                return _Table(separator, rows, cells)
    raise InputError(
        f"{path} gets no row for this run: it is not a CSV file in UTF-8 with a row of bpfkit's headings. "
        "Save it as that, or move it away, and run `bpfkit collect`"
    )


def _column_named(heading: str, columns: Sequence[str]) -> str | None:
    """Match a heading in any letter case, but for a metric's, where case tells two apart."""
    return next((name for name in (heading, heading.strip().lower()) if name in columns), None)


def _append(table: _Table, row: Mapping[str, object]) -> bool:
    """Returns False if the run has its row already."""
    width = max(map(len, table.rows))  # a note may stand beside the last heading
    table.heading.extend([""] * (width - len(table.heading)))
    columns = [_column_named(heading, list(row)) for heading in table.heading]
    added = [name for name, value in row.items() if name not in columns and value not in (None, "")]
    table.heading.extend(added)
    columns += added
    for cells in filter(None, table.rows):
        cells.extend([""] * (len(columns) - len(cells)))
    listed = (cells[columns.index("run")] for cells in table.rows if cells and cells is not table.heading)
    if _text(row["run"], ".") in listed:
        return False
    numbers = (cell for cells in table.rows for cell in cells if re.fullmatch(r"-?\d+,\d+", cell))
    decimal_mark = "," if table.separator != "," and any(numbers) else "."
    table.rows.append([_text(row[name] if name else None, decimal_mark) for name in columns])
    return True


def _text(value: object, decimal_mark: str) -> str:
    if isinstance(value, float):
        return str(value).replace(".", decimal_mark)
    return "" if value is None else str(csv_cell(value)).encode(errors="backslashreplace").decode()
