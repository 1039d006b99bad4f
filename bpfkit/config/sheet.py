"""A table of text, however a spreadsheet saved it."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bpfkit.config.text import MAX_BYTES, read_text
from bpfkit.errors import InputError

_TITLE_ROWS = 30
_GROUP_MARKS = re.compile("(?<=[0-9])[ '\u00a0\u2019\u202f](?=[0-9]{3}(?![0-9]))")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?"),
    ",": re.compile(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}
_NUMBER = {
    mark: re.compile(rf"[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]+)?") for mark in ".,"
}
# Numbers that can be read in only one way, which excludes 1.234.
_PLAIN = re.compile(r"[0-9]+(\.[0-9]{1,2})?|(0|[0-9]{4,})\.[0-9]+").fullmatch
_FAILED_FORMULA = re.compile(r" *#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_EMPTY = {"", "-", "na", "n/a", "#n/a", "null", "none", "nan"}

_LIKE_A_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?").fullmatch


class _Record(NamedTuple):
    """The cells that start on one line. A quoted cell may go on over more lines."""

    line: int
    cells: list[str]
    is_comment: bool = False
    has_open_quote: bool = False


class Sheet:
    """Finds the delimiter and the header, and passes over titles, comments and empty rows.

    No row is lost in silence: each is yielded, refused, or listed by `commented_rows`.
    `columns` gives each column's other names. A file with no header (`is_header` None) has them in order.
    `key` finds the part of a heading that names its column.
    """

    def __init__(
        self,
        path: Path,
        columns: Mapping[str, Sequence[str]],
        is_header: Callable[[set[str]], bool] | None,
        expected: str,
        key: Callable[[str], str] | None = None,
    ) -> None:
        self._key = key = key or _key
        self.path = path
        self._text = read_whole(path)
        self._names = {key(alias): name for name, aliases in columns.items() for alias in (name, *aliases)}
        for self._delimiter in ",;\t|":
            records = (record for record in self._records() if not record.is_comment)
            for line, cells, *_ in islice(records, _TITLE_ROWS if is_header else 1):
                if is_header is None and len(cells) >= len(columns):
                    self._header_line = 0
                    self.header = list(columns)
                elif is_header and is_header({self._names.get(key(cell), "") for cell in cells}):
                    self._header_line = line
                    self.header = cells
                else:
                    continue
                self.positions = self._positions()
                return
        first_line = self._text.lstrip().partition("\n")[0]
        raise InputError(f"{path}: expected {expected}, but it starts {first_line[:80]!r}")

    def __iter__(self) -> Iterator["SheetRow"]:
        needed = max(self.positions.values()) + 1
        for record in self._records():
            if record.is_comment:
                continue
            cells = record.cells
            row = SheetRow(self, record.line, cells + [""] * (needed - len(cells)))
            if record.has_open_quote or any(map(self._holds_rows, cells)):
                raise row.error('a quote (") opens here and takes in the lines below; close or delete it')
            if record.line < self._header_line and self._count_numbers(cells) >= 3:
                raise row.error(f"this row is above the header, which is on line {self._header_line}")
            if not self._is_row(record):
                continue
            if any(cells[len(self.header) :]) or len(cells) > self._most_cells:
                raise row.error(f"{len(cells)} cells in a table of {len(self.header)} columns")
            if _is_labelled_total(cells) and self._sums_up(cells):
                raise row.error("this is a row of totals; delete it")
            yield row

    def commented_rows(self) -> list["SheetRow"]:
        """List the lines that start with # but hold a row's numbers, unlike a comment in words."""
        return [
            SheetRow(self, record.line, record.cells)
            for record in self._records()
            if record.is_comment and self._count_numbers(record.cells) >= 2
        ]

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark that the file's numbers use, or None if nothing tells 1,234 from 1.234."""
        votes = set()
        for row in self:
            for position in self.positions.values():
                cell = _GROUP_MARKS.sub("", row.cells[position])
                readings = [mark for mark in ".," if _parse(cell, mark) is not None]
                if len(readings) == 1:
                    votes.update(readings)
        if len(votes) == 1:
            return votes.pop()
        return "." if self._delimiter != ";" and (votes or self._delimiter == ",") else None

    def number(self, text: str) -> float | None:
        """Read a cell as a number. Returns None if it is none, or could mean two."""
        if _PLAIN(text):
            return float(text)
        text = _GROUP_MARKS.sub("", text).replace("\u2212", "-")
        with_point, with_comma = _parse(text, "."), _parse(text, ",")
        if with_point is None or with_comma is None or with_point == with_comma:
            return with_comma if with_point is None else with_point
        if self.decimal_mark is None and "." in text and self._delimiter != ";":
            return with_point
        return {".": with_point, ",": with_comma, None: None}[self.decimal_mark]

    def _records(self) -> Iterator[_Record]:
        lines = io.StringIO(self._text)
        number = 0
        ran_out = False

        def starting_with(first: str) -> Iterator[str]:
            """Feed the CSV reader, which asks for another line only while a quote is open."""
            nonlocal number, ran_out
            yield first
            while following := lines.readline():
                number += 1
                yield following
            ran_out = True

        while text := lines.readline():
            number += 1
            start = number
            is_comment = text.lstrip(" ").startswith("#") and not _FAILED_FORMULA.match(text)
            source = [text] if is_comment else starting_with(text)  # a comment's quotes end with its line
            try:
                record = next(csv.reader(source, delimiter=self._delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"{self.path}, line {start}: {error}") from None
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield _Record(start, cells, is_comment, ran_out)

    def _is_row(self, record: _Record) -> bool:
        return not record.is_comment and record.line > self._header_line and record.cells != self.header

    @cached_property
    def _most_cells(self) -> int:
        """The cells that a row may have. Empty ones past the header are harmless if every row has them."""
        shortest = min(len(record.cells) for record in self._records() if self._is_row(record))
        return max(len(self.header), shortest)

    def _sums_up(self, cells: Sequence[str]) -> bool:
        """Tell a row of totals from a job that is named `sum`: most of its numbers are the others' sums."""
        if self._has_numbered_rows:
            return True
        are_sums = []
        for position, cell in enumerate(cells):
            sums = self._column_sums.get(position, {})  # They include this row.
            if readings := [(amount, sums[mark]) for mark in sums if (amount := _amount(cell, mark))]:
                are_sums.append(any(math.isclose(2 * own, whole, rel_tol=1e-3) for own, whole in readings))
        return not are_sums or 2 * sum(are_sums) > len(are_sums)

    def _rows_cells(self) -> Iterator[list[str]]:
        return (record.cells for record in self._records() if self._is_row(record))

    @cached_property
    def _has_numbered_rows(self) -> bool:
        firsts = (cells[0] for cells in self._rows_cells() if not _is_labelled_total(cells))
        return {bool(_LIKE_A_NUMBER(first)) for first in firsts} == {True}

    @cached_property
    def _column_sums(self) -> dict[int, dict[str, float]]:
        """Add up the columns that are read, under each decimal mark."""
        sums = {position: dict.fromkeys(".,", 0.0) for position in self.positions.values()}
        for cells in self._rows_cells():
            for position, cell in enumerate(cells):
                for mark in sums.get(position, ()):
                    sums[position][mark] += _amount(cell, mark)
        return sums

    def _holds_rows(self, cell: str) -> bool:
        """Tell rows that lie between two stray quotes from a note of several lines."""
        if "\n" not in cell or cell.count(self._delimiter) < 2:
            return False
        pieces = cell.replace("\n", self._delimiter).split(self._delimiter)
        return any(_LIKE_A_NUMBER(piece.strip()) for piece in pieces)

    def _count_numbers(self, cells: Sequence[str]) -> int:
        """Count the numbers under the columns that are read."""
        present = [cells[position] for position in self.positions.values() if position < len(cells)]
        return sum(bool(_LIKE_A_NUMBER(cell.lstrip("# "))) for cell in present)

    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, cell in enumerate(self.header):
            name = self._names.get(self._key(cell))
            if name and positions.setdefault(name, position) != position:
                first = self.header[positions[name]]
                raise InputError(
                    f"{self.path}, line {self._header_line}: {first} and {cell} both give {name}"
                )
        return positions


class SheetRow:
    def __init__(self, sheet: Sheet, line: int, cells: list[str]) -> None:
        self.sheet = sheet
        self.line = line
        self.cells = cells

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.sheet.path}, line {self.line}: {problem}")

    def text(self, column: str) -> str:
        position = self.sheet.positions.get(column)
        if position is None or self.cells[position].lower() in _EMPTY:
            return ""
        return self.cells[position].removeprefix("'")  # The mark that keeps text from being a formula.

    def optional_number(self, column: str, *, above_zero: bool = False) -> float | None:
        if not (text := self.text(column)):
            return None
        value = self.sheet.number(text)
        if value is None or not math.isfinite(value):
            raise self.error(f"{column} is {text!r}; write a plain number, such as 1234 or 1234.5")
        if value < 0 or (above_zero and value == 0):
            raise self.error(f"{column} is {text}, but must be {'above 0' if above_zero else '0 or more'}")
        return value

    def number(self, column: str, *, above_zero: bool = False) -> float:
        value = self.optional_number(column, above_zero=above_zero)
        if value is None:
            raise self.error(f"{column} has no value")
        return value

    def whole_number(self, column: str) -> int:
        value = self.number(column)
        if not value.is_integer():
            raise self.error(f"{column} is {self.text(column)}, but must be a whole number")
        return int(value)


def read_whole(path: Path) -> str:
    """Read a text file of any size, since a cluster's log is far larger than the files that people type."""
    return read_text(path, MAX_BYTES + (path.stat().st_size if path.is_file() else 0))


def _is_labelled_total(cells: Sequence[str]) -> bool:
    return cells[0].lower().rstrip(":") in ("total", "totals", "grand total", "sum")


def _amount(cell: str, decimal_mark: str) -> float:
    return _parse(_GROUP_MARKS.sub("", cell), decimal_mark) or 0


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _parse(text: str, decimal_mark: str) -> float | None:
    if _GROUPED[decimal_mark].fullmatch(text):
        text = text.replace("," if decimal_mark == "." else ".", "")
    return float(text.replace(",", ".")) if _NUMBER[decimal_mark].fullmatch(text) else None
