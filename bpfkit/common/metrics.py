"""Reads what users type to name a metric, to find it in a job's output, and to set a target."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import Until

_NAME = r"\w[\w./@-]{0,63}"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"


def parse_metric_name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise InputError(f"{text!r} cannot name a metric. Use up to 64 letters, digits and _ . / @ -")
    return text


def parse_pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the pattern {text!r} does not compile: {error}") from None
    if not groups:
        raise InputError(f"the pattern {text!r} has no group. Put brackets around the number: 'loss (\\S+)'")
    return text


def parse_until(text: str) -> Until:
    typed = text.replace("≤", "<=").replace("≥", ">=")
    found = re.fullmatch(rf"\s*({_NAME})\s*([<>]=?)\s*({_NUMBER})\s*", typed)
    if not found:
        raise InputError(
            f"{text!r} is not a target. Write a metric, <= < >= or >, and a number, in quotes: 'loss<=2.5'"
        )
    return {"metric": found[1], "relation": found[2], "bound": float(found[3])}
