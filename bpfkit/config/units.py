"""Rates, sizes, durations, GPU lists and mounts, as people type them."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from bpfkit.common.format import format_rate
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from bpfkit.config.host import Gpus, Mount

_MIN_RATE = 10**6
_MAX_RATE = 400 * 10**9
_MAX_GPU_INDEX = 255
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_RATE = re.compile(rf"({_NUMBER})\s*([kmgt]i?)?(bits?|bytes?|b)?(/s|/sec|ps)?", re.IGNORECASE | re.ASCII)
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b|i)?|(b))?", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(rf"({_NUMBER})\s*(ms|d|h|min|m|sec|s)\s*")
_SECONDS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "sec": 1, "s": 1, "ms": 0.001}


def parse_rate(text: str) -> int:
    """Bits a second. A bare number is Gbit/s."""
    match = _RATE.fullmatch(" ".join(text.split()))
    if not match or (match[4] and not match[3]):
        raise InputError(f"{text!r} is not a rate. Write Gbit/s as 10 or 2.5, or add a unit, as in 500mbit")
    number, prefix, unit, _ = match.groups("")
    step = 1024 if len(prefix) == 2 else 1000
    scale = step ** _power(prefix[:1]) if prefix or unit else 10**9
    amount = round(float(number) * scale)
    if unit == "B" or unit.lower().startswith("byte"):
        raise InputError(f"{text!r} is in bytes, and rates are in bits. Write {format_rate(amount * 8)}")
    if not _MIN_RATE <= amount <= _MAX_RATE:
        hint = "" if prefix or unit else " (a bare number is Gbit/s)"
        raise InputError(f"{text!r} is outside {format_rate(_MIN_RATE)} to {format_rate(_MAX_RATE)}{hint}")
    return amount


def parse_bandwidth(text: str) -> int | None:
    """A rate, or None for "unlimited"."""
    word = text.strip().lower()
    if word == "unlimited":
        return None
    if word[:1].isalpha():
        raise InputError(f"{text!r} is neither a rate, such as 10 or 500mbit, nor 'unlimited'")
    return parse_rate(text)


def parse_size(text: str) -> int:
    """Bytes. As in Docker and Slurm, 8g, 8GB and 8GiB all count in powers of 1024."""
    match = _SIZE.fullmatch(" ".join(text.split()))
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
    """Seconds, from 90s, 30m, 1h30m or 2d. A bare number is seconds."""
    typed = " ".join(text.split()).lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    if not typed or _DURATION.sub("", typed):
        raise InputError(f"{text!r} is not a duration. Write one such as 90s, 30m, 24h or 2d")
    seconds: float = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION.findall(typed))
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise InputError(f"{text!r} is out of range: a duration is above zero and at most 3650d")
    return seconds


def parse_gpus(text: str) -> Gpus:
    """GPU indexes in the order typed, from 0,1 or 0-3; or "all"; or () for "none"."""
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


def parse_mount(text: str, base: Path | None = None) -> Mount:
    """From source[:target][:ro]. A relative source needs a `base` folder to start from."""
    from bpfkit.config.host import Mount

    parts = text.strip().split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if len(parts) > 2 or not all(parts) or not text.isprintable():
        raise InputError(f"{text!r} is not a mount. Write source[:target][:ro], as in /data:/mnt/data:ro")
    if not _is_rooted(parts[0]):
        if base is None or parts[0].startswith(("~", "$")):
            raise InputError(f"the source in {text!r} must start with / or ~/")
        parts[0] = os.path.normpath(base / parts[0])
    if not _is_rooted(parts[-1]):
        raise InputError(f"the target in {text!r} must start with /")
    source, target = parts[0].rstrip("/") or "/", parts[-1].rstrip("/")
    if not target:
        raise InputError(f"{text!r} would hide the whole image. Give a target other than /")
    return Mount(source, target, read_only=mode == "ro")


def _is_rooted(path: str) -> bool:
    return path == "~" or path.startswith(("/", "~/"))


def _power(prefix: str) -> int:
    return ("", "k", "m", "g", "t").index(prefix.lower())
