"""A column of dates and times, however a spreadsheet spelled them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

from bpfkit.config.sheet import SheetRow

_LIKE_A_DATE = re.compile(r"\d{1,4}([-/.]) ?\w{1,9}\1 ?\d{1,4}(?![\d.])|.*[A-Za-z]{3}.*\b\d{4}\b")
_DAY_AND_TIME = re.compile(r"(.+?)(?:[ T,]+(\d{1,2}:\d\d.*))?", re.DOTALL)
# Of a day whose marks have become spaces. Dots never go with the month first.
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_DAYS = ("%Y %m %d", "%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f", "%H:%M:%S %z")


def is_date(text: str) -> bool:
    return bool(_LIKE_A_DATE.match(text))


def read_dates(rows: Sequence[SheetRow], column: str) -> list[float]:
    """Read a column as seconds since 1970. A time with no zone is taken as UTC."""
    cells = [_DAY_AND_TIME.fullmatch(row.text(column)) for row in rows]
    first_row_of: dict[str, SheetRow] = {}
    for row, cell in zip(rows, cells, strict=True):
        first_row_of.setdefault(cell[1] if cell else "", row)
    days = _read_days(first_row_of, column)
    moments = []
    for row, cell in zip(rows, cells, strict=True):
        assert cell is not None  # An empty one was refused as a day.
        clock = _read_time(cell[2] or "00:00")
        if clock is None:
            raise _no_date(row, column)
        moments.append(datetime.combine(days[cell[1]], clock, clock.tzinfo or UTC).timestamp())
    return moments


def _read_days(first_row_of: dict[str, SheetRow], column: str) -> dict[str, date]:
    """Read all days in the one spelling that fits them all, so that 13/04 says what 01/04 means."""
    readings: dict[str, dict[str, date]] = {spelling: {} for spelling in (*_DAYS, *_MONTH_FIRST)}
    for text, row in first_row_of.items():
        for spelling in list(readings):
            if day := _read_day(text, spelling):
                readings[spelling][text] = day
            else:
                del readings[spelling]
        if not readings:
            raise _no_date(row, column)
    chosen, *others = readings.values()
    for text, row in first_row_of.items():
        # Within one day, the gaps between the times are the same either way.
        if len(chosen) > 1 and any(other[text] != chosen[text] for other in others):
            raise row.error(
                f"{column} is {row.text(column)!r}, and nothing in the file tells the day from the month; "
                "write dates as 2024-03-01 12:00:00"
            )
    return chosen


def _read_day(text: str, spelling: str) -> date | None:
    if spelling in _MONTH_FIRST and "." in text:
        return None
    with suppress(ValueError):
        return datetime.strptime(re.sub(r"[-/., ]+", " ", text), spelling).date()
    return None


def _read_time(text: str) -> time | None:
    text = text.removesuffix(" UTC")
    if not text.upper().endswith("M"):
        with suppress(ValueError):
            return time.fromisoformat(text)
    for spelling in _TIMES:
        with suppress(ValueError):
            return datetime.strptime(text, spelling).timetz()
    return None


def _no_date(row: SheetRow, column: str) -> Exception:
    return row.error(f"{column} is {row.text(column)!r}; write every date as 2024-03-01 12:00:00")
