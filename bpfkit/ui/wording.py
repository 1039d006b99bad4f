"""Numbers and names as people read them."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

MISSING = "-"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def number(value: float | None) -> str:
    """Three or four digits that matter, and never an exponent."""
    if value is None:
        return MISSING
    size = abs(value)
    return f"{value:,.{0 if size >= 1000 or not size else 1 if size >= 10 else 2 if size >= 1 else 3}f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%"


def _scaled(value: float | None, base: int, units: Sequence[str]) -> str:
    if value is None:
        return MISSING
    power = next((p for p in range(len(units)) if abs(value) < base ** (p + 1)), len(units) - 1)
    digits = number(value / base**power)
    return f"{digits.rstrip('0').rstrip('.') if '.' in digits else digits} {units[power]}"


def duration(us: float | None) -> str:
    return _scaled(us, 1000, ("us", "ms", "s"))


def duration_ms(ms: float | None) -> str:
    return duration(None if ms is None else ms * 1000)


def rate(bps: float | None) -> str:
    return _scaled(bps, 1000, ("bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"))


def size(size_bytes: float | None) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ranks(numbers: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0, 4-7`."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {spans}"


def printable(text: str) -> str:
    """A name from a trace must not move the cursor, nor fail to encode."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(name: str, width: int) -> str:
    name = printable(name).removeprefix("void ")
    return name if len(name) <= width else name[: width - 3] + "..."
