"""Numbers, rates, sizes, durations, GPU lists and mounts, as people type them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from bpfkit.common.format import format_rate
from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import MountSpec

LOWEST_BPS = 10**6
OUTAGE_BPS = 1000  # the least in a trace: one frame in 12 s, while the others wait
HIGHEST_BPS = 400 * 10**9
SHORTEST_DELAY_MS, LONGEST_DELAY_MS = 0.01, 5000
LEAST_PERCENT = 0.0001

_MAX_GPU_INDEX = 255
_MOST_PORTS = 64  # each packet is held against each
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_RATE = rf"(?ai)({_NUMBER})\s*([kmgt]i?)?(bits?|bytes?|b)?(/s|/sec|ps)?"
_SIZE = rf"(?ai)({_NUMBER})\s*(?:([kmgt])(?:i?b|i)?|(b))?"
_DURATION = rf"({_NUMBER})\s*(ms|d|h|min|m|sec|s)\s*"
_DELAY = rf"(?i)({_NUMBER})\s*(?:([mu\u00b5]?)s(?:ecs?)?)?"
_SECONDS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "sec": 1, "s": 1, "ms": 0.001}


def parse_integer(text: str, least: int = 1, most: int = 10**12, unit: str = "") -> int:
    """Read a whole number, which may end in its unit."""
    digits = text[: -len(unit)].rstrip() if unit and text.lower().endswith(unit.lower()) else text
    if re.fullmatch("0[0-9]{1,18}", digits):
        raise InputError(f"{text!r} could be octal or decimal. Write it without the leading zero")
    if not re.fullmatch("-?[0-9]{1,19}", digits):
        of_unit = f" of {unit}" if unit else ""
        raise InputError(f"expected a whole number{of_unit} in plain digits, found {text!r}")
    if int(digits) < least:
        raise InputError(f"must be at least {least}, not {text}")
    if int(digits) > most:
        raise InputError(f"must be at most {most}, not {text}")
    return int(digits)


def parse_choice(text: str, choices: Collection[str]) -> str:
    if text.lower() not in choices:
        raise InputError(f"unknown value {text!r}. {suggestion(text, choices)}")
    return text.lower()


def parse_boolean(text: str) -> bool:
    return parse_choice(text, ("true", "false", "yes", "no")) in ("true", "yes")


def parse_number(text: str) -> float:
    if not re.fullmatch(r"(0|[1-9][0-9]{0,12})(\.[0-9]+)?|\.[0-9]+", text) or float(text) == 0:
        raise InputError(f"expected a number above zero, such as 4 or 0.5, found {text!r}")
    return float(text)


def parse_rate(text: str) -> int:
    """Read bits a second. A bare number is Gbit/s."""
    match = re.fullmatch(_RATE, " ".join(text.split()))
    if not match or (match[4] and not match[3]):
        raise InputError(f"{text!r} is not a rate. Write Gbit/s as 10 or 2.5, or add a unit, as in 500mbit")
    number, prefix, unit, _ = match.groups("")
    step = 1024 if len(prefix) == 2 else 1000
    scale = step ** _power(prefix[:1]) if prefix or unit else 10**9
    amount = round(float(number) * scale)
    if unit == "B" or unit.lower().startswith("byte"):
        raise InputError(f"{text!r} is in bytes, and rates are in bits. Write {format_rate(amount * 8)}")
    if not LOWEST_BPS <= amount <= HIGHEST_BPS:
        hint = "" if prefix or unit else " (a bare number is Gbit/s)"
        raise InputError(f"{text!r} is outside {format_rate(LOWEST_BPS)} to {format_rate(HIGHEST_BPS)}{hint}")
    return amount


def parse_size(text: str) -> int:
    """Read bytes. As in Docker and Slurm, 8g, 8GB and 8GiB all count in powers of 1024."""
    match = re.fullmatch(_SIZE, " ".join(text.split()))
    if not match:
        raise InputError(f"{text!r} is not a size. Write one such as 512M or 8G")
    number, prefix, unit = match.groups("")
    size: int = round(float(number) * 1024 ** _power(prefix))
    if not prefix and not unit and size < 1 << 20:
        raise InputError(f"{text!r} needs a unit. Write {number}G or {number}M")
    if size == 0:
        raise InputError(f"{text!r} is too small: a size must be above zero")
    return size


def parse_duration(text: str) -> float:
    """Read seconds, from 90s, 30m, 1h30m or 2d. A bare number is seconds."""
    typed = " ".join(text.split()).lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    if not typed or re.sub(_DURATION, "", typed):
        raise InputError(f"{text!r} is not a duration. Write one such as 90s, 30m, 24h or 2d")
    seconds: float = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, typed))
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise InputError(f"{text!r} is out of range: a duration is above zero and at most 3650d")
    return seconds


def parse_delay(text: str) -> float:
    """Read milliseconds, from 20ms, 500us or 0.1s. A bare number is milliseconds."""
    match = re.fullmatch(_DELAY, text.strip())
    if not match:
        why = (
            "a delay cannot be negative"
            if text.strip().startswith("-")
            else "write one such as 20ms or 500us"
        )
        raise InputError(f"{text!r} is not a delay: {why}")
    prefix = "m" if match[2] is None else match[2].lower()
    ms = float(match[1]) * {"": 1000, "m": 1}.get(prefix, 0.001)
    if ms and not SHORTEST_DELAY_MS <= ms <= LONGEST_DELAY_MS:
        raise InputError(f"{text!r} is outside {SHORTEST_DELAY_MS} ms to {LONGEST_DELAY_MS} ms")
    return _plain(round(ms, 3))


def parse_percent(text: str) -> float:
    """Read a share, which needs its sign: 0.1 could be a tenth, or a tenth of a percent."""
    match = re.fullmatch(rf"({_NUMBER})\s*(%?)", text.strip())
    if not match:
        raise InputError(f"{text!r} is not a share from 0% to 100%. Write one such as 0.1%")
    percent = float(match[1])
    if percent > 100:
        raise InputError(f"{text!r} is above 100%")
    if percent and not match[2]:
        raise InputError(
            f"{text!r} could be a fraction or a percentage. Write it with its sign, as in {match[1]}%"
        )
    if 0 < percent < LEAST_PERCENT:
        raise InputError(f"{text!r} is below {LEAST_PERCENT}%. Write 0 for none")
    return _plain(round(percent, 6))


def _plain(number: float) -> float:
    """Keep a whole number whole, so that a table has 20 and not 20.0."""
    return int(number) if number.is_integer() else number


def parse_gpus(text: str) -> tuple[int, ...] | Literal["all"]:
    """Read GPU indexes in the order typed, from 0,1 or 0-3; or "all"; or () for "none"."""
    typed = text.strip().lower()
    if typed == "all":
        return "all"
    if typed == "none":
        return ()
    indexes: list[int] = []
    for item in typed.split(","):
        match = re.fullmatch(r"\s*(0|[1-9][0-9]{0,2})\s*(?:-\s*(0|[1-9][0-9]{0,2})\s*)?", item)
        if not match:
            raise InputError(f"{text!r} is not a list of GPUs. Write 0,1 or 0-3 or all or none")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last <= _MAX_GPU_INDEX:
            raise InputError(f"{item.strip()!r} must count upwards, from 0 to at most {_MAX_GPU_INDEX}")
        for index in range(first, last + 1):
            if index in indexes:
                raise InputError(f"{text!r} names GPU {index} twice")
            indexes.append(index)
    return tuple(indexes)


def parse_ports(text: str) -> tuple[int, ...]:
    """Read TCP ports, from 29510, 29510-29519, a list of those with commas, or "none"."""
    ports: set[int] = set()
    for item in [] if text.strip().lower() == "none" else text.split(","):
        first, _, last = (word.strip() for word in item.partition("-"))
        low = parse_integer(first or item, most=65535)
        ports.update(range(low, parse_integer(last, low, 65535) + 1) if "-" in item else [low])
    if len(ports) > _MOST_PORTS:
        raise InputError(f"these are {len(ports)} ports, and the most is {_MOST_PORTS}")
    return tuple(sorted(ports))


def parse_mount(text: str, base: str | None = None) -> MountSpec:
    """Read source[:target][:ro]. A relative source needs a `base` folder to start from."""
    parts = text.strip().split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if len(parts) > 2 or not all(parts) or not text.isprintable():
        raise InputError(f"{text!r} is not a mount. Write source[:target][:ro], as in /data:/mnt/data:ro")
    if not _is_rooted(parts[0]):
        if base is None or parts[0].startswith(("~", "$")):
            raise InputError(f"the source in {text!r} must start with / or ~/")
        parts[0] = os.path.normpath(os.path.join(base, parts[0]))
    if not _is_rooted(parts[-1]):
        raise InputError(f"the target in {text!r} must start with /")
    source, target = parts[0].rstrip("/") or "/", parts[-1].rstrip("/")
    if not target:
        raise InputError(f"{text!r} would hide the whole image. Give a target other than /")
    return {"source": source, "target": target, "read_only": mode == "ro"}


def _is_rooted(path: str) -> bool:
    """Tell whether a path starts at the root or in a home, as ~/data and ~alice/data do."""
    return path == "~" or bool(re.match(r"/|~[\w.-]*/", path))


def _power(prefix: str) -> int:
    return ("", "k", "m", "g", "t").index(prefix.lower())
