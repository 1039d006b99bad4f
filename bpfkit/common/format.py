"""Numbers, units and lists of names, as people read them. All output words them here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

MISSING = "-"

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]"


def format_rate(bps: float) -> str:
    return _scaled(bps, 1000, ("bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"))


def format_limit(bps: float | None) -> str:
    """Word a rate that may be no limit at all."""
    return "unlimited" if bps is None else format_rate(bps)


def format_size(size_bytes: float) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_microseconds(us: float) -> str:
    """Word a measured time, in the unit that suits it, as in `12.5 ms`."""
    return _scaled(us, 1000, ("us", "ms", "s"))


def format_milliseconds(ms: float) -> str:
    return format_microseconds(ms * 1000)


def format_cores(cores: float) -> str:
    amount = f"{cores:.3g}"
    return f"{amount} {plural(float(amount), 'core')}"


def format_percent(percent: float) -> str:
    return f"{percent:.1f}%"


def format_duration(seconds: float) -> str:
    """Word a span of time as users type one, in its two largest units, as in `1h30m`."""
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, length in _SECONDS_IN.items():
        count, left = divmod(left, length)
        if count or parts:
            parts.append((count, unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def format_number(value: float) -> str:
    """Give the three or four digits that matter, and never an exponent."""
    for least, decimals in ((1000, 0), (10, 1), (1, 2)):
        if abs(value) >= least:
            return f"{value:,.{decimals}f}"
    return f"{value:.3f}" if value else "0"


def format_ranges(numbers: Iterable[int]) -> str:
    """Word indexes as users type them, as in `0-3,6,7`. Their order is kept."""
    stretches: list[list[int]] = []
    for number in numbers:
        if stretches and number == stretches[-1][-1] + 1:
            stretches[-1].append(number)
        else:
            stretches.append([number])
    return ",".join(
        f"{stretch[0]}-{stretch[-1]}" if len(stretch) > 2 else ",".join(map(str, stretch))
        for stretch in stretches
    )


def plural(count: float, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(count, noun)}"


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Name things by their indexes, as in `rank 3` or `GPUs 0-3`."""
    return f"{plural(len(numbers), noun)} {format_ranges(numbers)}"


def process_name(rank: int | None, log: str) -> str | None:
    """Name a rank, or another process of a job by its log. None is the launcher itself."""
    if rank is not None:
        return f"rank {rank}"
    return None if log == "launcher.log" else log[: -len(".log")]


def listed(items: Iterable[object]) -> str:
    """Join items as in `a, b and c`, leaving out those that are empty or repeated."""
    words = list(dict.fromkeys(str(item) for item in items if item))
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def first_few(names: Sequence[str], shown: int) -> str:
    """Name the first items of a list and count the others, as in `a, b and 3 more`."""
    first = ", ".join(names[:shown])
    return f"{first} and {len(names) - shown} more" if len(names) > shown else first


def printable(text: str) -> str:
    """Escape what would move a terminal's cursor or fail to encode, as other people's text may."""
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _scaled(amount: float, step: int, units: Sequence[str]) -> str:
    """Give four significant digits in the largest unit that leaves a number of 1 or more."""
    power = 0
    while power < len(units) - 1 and round(abs(amount) / step**power, 1) >= step:
        power += 1
    rounded = float(f"{amount / step**power:.4g}")
    digits = f"{rounded:.3f}".rstrip("0").rstrip(".")
    return f"{digits} {units[power]}"
