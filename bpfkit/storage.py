"""Writes files that are whole or absent, and tables whose text stays text in a spreadsheet."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

Row = Mapping[str, object] | Sequence[object]

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_atomically(path: Path, data: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("wb") as file:
            file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """A row is a mapping by column name, or its cells in order. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (columns, *rows):
        cells = [row.get(column) for column in columns] if isinstance(row, Mapping) else row
        writer.writerow(map(_cell, cells))
    return text.getvalue()


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    write_atomically(path, csv_text(columns, rows))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA):
        return f"'{value}"
    return value
