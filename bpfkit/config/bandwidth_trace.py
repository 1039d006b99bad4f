"""`bandwidth_trace:` and `--bandwidth-trace`: a table of times and rates, or a Mahimahi trace."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from bpfkit.common.format import format_rate
from bpfkit.common.parse import HIGHEST_BPS, OUTAGE_BPS
from bpfkit.config.dates import is_date, read_dates
from bpfkit.config.sheet import Sheet, SheetRow, read_whole
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.protocol.timeline import BandwidthTrace

MOST_PARTS = 10_000
SHORTEST_PART_S = 0.25  # a change takes some tens of milliseconds
MAHIMAHI_PART_MS = 500
_MAHIMAHI_PACKET_BITS = 8 * 1500
_EPOCH_S = 10**8, 10**10  # from 1973 to 2286

_SECONDS_IN = {
    word: seconds
    for words, seconds in {
        "ns": 1e-9,
        "us \u00b5s": 1e-6,
        "ms msec millis millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1,
        "min mins minute minutes": 60,
        "h hour hours": 3600,
    }.items()
    for word in words.split()
}
_RATE_UNIT = re.compile(
    r"(?P<prefix>[kmgt]i?|kilo|mega|giga)?(?P<of>bit|byte|b)s?(?:ps|(?: per| |per) ?s(?:ec|econds?)?)?", re.I
)
_HEADINGS = {
    "time": re.compile(
        r"(?:(?:elapsed|start|unix|epoch|date) ?)?(?:time ?stamp|time|ts?)|elapsed|start|offset|date|epoch",
        re.I,
    ),
    "rate": re.compile(
        r"(?:(?:link|bit|data|available) ?)?(?:rate|bandwidth|bw|throughput|capacity|speed)", re.I
    ),
}
_AMOUNT = re.compile(r"([-+\u2212]?[\d.,' \u00a0\u2019\u202f]*[\d.](?:[eE][-+]?\d+)?)\s*(\D*)")
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_EXPECTED = "a Mahimahi trace, or columns of times and rates under a header such as time_s,rate_mbit"

Part = tuple[float, float]  # its start, and its rate


def read_bandwidth_trace(value: Value) -> BandwidthTrace | None:
    if value.text().lower() == "none":
        return None
    path = value.file()
    return value.parse(lambda _: load_trace(path))


def load_trace(path: Path) -> BandwidthTrace:
    lines = enumerate(map(str.strip, read_whole(path).split("\n")), 1)
    filled = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if filled and all(re.fullmatch("[0-9]{1,12}", line) for _, line in filled[:3]):
        found, period_s = _from_mahimahi(path, filled)
    else:
        found, period_s = _from_table(path), None
    parts: list[list[float]] = []
    for start_s, rate in found:
        whole = max(round(rate / OUTAGE_BPS), 1) * OUTAGE_BPS
        if not parts or whole != parts[-1][1]:
            parts.append([round(start_s, 3), whole])
    if len(parts) > MOST_PARTS:
        raise InputError(f"{path} has {len(parts):,} parts, and the most is {MOST_PARTS:,}; cut it shorter")
    if all(rate == OUTAGE_BPS for _, rate in parts):
        raise InputError(f"no rate in {path} is above {format_rate(OUTAGE_BPS)}; look at its unit")
    return {"file": str(path), "parts": parts, "period_s": period_s if len(parts) > 1 else None}


def _from_mahimahi(path: Path, lines: Sequence[tuple[int, str]]) -> tuple[list[Part], float]:
    """Each line is a millisecond in which one packet may pass. After the last, the trace begins again."""
    packets: Counter[int] = Counter()
    period_ms = 0
    for number, line in lines:
        if not re.fullmatch("[0-9]{1,12}", line):
            raise InputError(f"{path}, line {number}: {line[:40]!r} is not a Mahimahi trace's whole number")
        if int(line) < period_ms:
            raise InputError(f"{path}, line {number}: the time goes backwards, from {period_ms} to {line} ms")
        period_ms = int(line)
        packets[max(period_ms - 1, 0) // MAHIMAHI_PART_MS] += 1
    count = max(period_ms // MAHIMAHI_PART_MS, 1)
    if not period_ms or count > MOST_PARTS:
        most_s = MOST_PARTS * MAHIMAHI_PART_MS // 1000
        raise InputError(f"{path} ends at {period_ms} ms, and a Mahimahi trace lasts from 1 ms to {most_s} s")
    packets[count - 1] += packets[count]  # the last part takes in the rest
    edges = pairwise([*range(0, count * MAHIMAHI_PART_MS, MAHIMAHI_PART_MS), period_ms])
    parts = [
        (start / 1000, packets[index] * _MAHIMAHI_PACKET_BITS * 1000 / (end - start))
        for index, (start, end) in enumerate(edges)
    ]
    return parts, period_ms / 1000


def _from_table(path: Path) -> list[Part]:
    columns = {"time": (), "rate": ()}
    try:
        sheet = Sheet(path, columns, lambda found: found >= columns.keys(), _EXPECTED, _column_of)
    except InputError as no_header:
        sheet = Sheet(path, columns, None, _EXPECTED, _column_of)
        if not any(map(str.isdigit, next(iter(sheet)).text("time")[:1])):
            raise no_header from None
    for row in sheet.commented_rows():
        if all(map(_AMOUNT.fullmatch, (cell.lstrip("# ") for cell in row.cells))):
            raise row.error("this row is commented out; delete it, or its #")
    rows = list(sheet)
    if not rows:
        raise InputError(f"{path} has a header and no rows")
    times = _times(rows)
    for (before, earlier), (row, later) in pairwise(zip(rows, times, strict=True)):
        if later < earlier:
            raise row.error(f"the time goes backwards, from {before.text('time')} to {row.text('time')}")
        if later == earlier and _rate(row) != _rate(before):
            raise row.error(f"line {before.line} gives another rate for the same time")
    return list(_without_short_parts([0, *times[1:]], list(map(_rate, rows))))


def _without_short_parts(starts: Sequence[float], rates: Sequence[float]) -> Iterator[Part]:
    """Average a short part with those after it, so that the link carries as much as the recorded one."""
    began = bits = 0.0
    for (start, end), rate in zip(pairwise(starts), rates, strict=False):
        bits += rate * (end - start)
        if round(end - began, 3) >= SHORTEST_PART_S:
            yield began, bits / (end - began)
            began, bits = end, 0
    if starts[-1] > began:
        yield began, (bits + rates[-1] * (began + SHORTEST_PART_S - starts[-1])) / SHORTEST_PART_S
        began += SHORTEST_PART_S
    yield began, rates[-1]


def _times(rows: Sequence[SheetRow]) -> list[float]:
    """Give seconds since the trace's start, which for dates and clocks is its first row."""
    first = rows[0]
    has_dates = is_date(first.text("time"))
    times = read_dates(rows, "time") if has_dates else list(map(_seconds, rows))
    if has_dates or _CLOCK.fullmatch(first.text("time")) or _EPOCH_S[0] <= times[0] < _EPOCH_S[1]:
        return [time - times[0] for time in times]
    if times[0] > max(60, max(times) - times[0]):
        raise first.error(
            f"the first time, {first.text('time')}, is neither near 0 nor a date. If the times are not "
            "seconds, name their unit in the header, as in time_ms; otherwise let them start at 0"
        )
    return times


def _seconds(row: SheetRow) -> float:
    if clock := _CLOCK.fullmatch(row.text("time")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    number, unit = _amount(row, "time")
    if unit and unit.lower() not in _SECONDS_IN:
        raise row.error(f"{unit!r} is not a unit of time; write s, ms, min or h")
    return number * _SECONDS_IN[unit.lower() or "s"]


def _rate(row: SheetRow) -> float:
    number, unit = _amount(row, "rate")
    if not (found := _RATE_UNIT.fullmatch(unit)):
        raise row.error(
            f"the rate {row.text('rate')} has no unit that bpfkit knows; name one in the header, as in "
            "time_s,rate_mbit, or in each cell, as in 50mbit"
        )
    if unit.isupper() and found["of"] == "B" and "P" in unit:
        raise row.error(f"{unit} could be bits or bytes; write Mbit/s or MB/s, or the like")
    prefix = (found["prefix"] or "").lower()
    scale: int = (1024 if prefix[1:] == "i" else 1000) ** ("", "k", "m", "g", "t").index(prefix[:1])
    rate = number * scale * (8 if found["of"] == "B" or found["of"].lower() == "byte" else 1)
    if rate > HIGHEST_BPS:
        raise row.error(f"{format_rate(rate)} is above {format_rate(HIGHEST_BPS)}; look at its unit")
    return rate


def _amount(row: SheetRow, column: str) -> tuple[float, str]:
    """Read a cell's number, with its own unit or else its heading's."""
    text, sheet = row.text(column), row.sheet
    if not text:
        raise row.error(f"the {column} has no value")
    found = _AMOUNT.fullmatch(text)
    number = sheet.number(found[1].strip()) if found else None
    if not found or number is None or not math.isfinite(number) or number < 0:
        raise row.error(f"the {column} is {text!r}; write a plain number of 0 or more, such as 1234.5")
    return number, _words(found[2]) or _split(sheet.header[sheet.positions[column]])[1]


def _column_of(heading: str) -> str:
    return _split(heading)[0] or heading


def _split(heading: str) -> tuple[str | None, str]:
    """Find a heading's column and its unit, as in `Rate (Mbit/s)`. It may be only one of the two."""
    words = _words(heading)
    for column, name in _HEADINGS.items():
        found = re.fullmatch(rf"(?:(?:{name.pattern}) ?(?:in )?)?(.*?)(?: UTC)?", words, re.I)
        for unit in (words, found[1] if found else words):
            is_unit = unit.lower() in _SECONDS_IN if column == "time" else _RATE_UNIT.fullmatch(unit)
            if words and (is_unit or not unit):
                return column, unit
    return None, ""


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text).strip()
