"""Mends one event of the kinds that profilers are known to write wrongly."""

import json
import re
from collections.abc import Iterator
from typing import Any

_LENIENT = json.JSONDecoder(strict=False)
_NO_VALUE = re.compile(r'(?<=":)\s*(?=[,}])')
_ESCAPE = re.compile(r'(\\(?:["\\/]|u[0-9a-fA-F]{4}))|\\')
_NAME = re.compile(r'("name":\s*)"(.*?)"(?=\s*,\s*"(?:pid|tid|ts|ph|cat|dur|args)":)', re.DOTALL)
_ARGS = re.compile(r'"args":\s*\{(.*)\}(?=\s*\}\s*$)', re.DOTALL)
_PLAIN_PAIR = re.compile(r'"[\w ]{1,80}":\s*(?:-?\d+|"[^"\\]*")(?=\s*(?:,\s*"|$))')


def parse_leniently(text: str) -> tuple[dict[str, Any], int] | None:
    """Parse the object that `text` starts with, and say where it ends. Control characters and NaN pass."""
    try:
        value, end = _LENIENT.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return (value, end) if isinstance(value, dict) else None


def mend(text: str) -> tuple[dict[str, Any], str] | None:
    """Mend the event that `text` starts with, and return it with the text after it."""
    for attempt in _attempts(text):
        if parsed := parse_leniently(attempt):
            return parsed[0], attempt[parsed[1] :]
    return None


def _attempts(text: str) -> Iterator[str]:
    """Rewrite the text ever more boldly. No rewrite changes a number."""
    if len(re.findall(r'"ts":', text)) > 1:
        return  # Two events ran together, and a mix of their fields would be neither.
    text = _NO_VALUE.sub("null", text)
    yield text
    yield _double_backslashes(text)
    text = _NAME.sub(lambda name: name[1] + json.dumps(name[2], ensure_ascii=False), text, count=1)
    yield text
    yield _ARGS.sub(lambda args: '"args": {' + ",".join(_PLAIN_PAIR.findall(args[1])) + "}", text, count=1)


def _double_backslashes(text: str) -> str:
    """Escape stray backslashes: in a Windows path, the `\\t` of `C:\\train` is no tab."""
    return _ESCAPE.sub(lambda escape: escape[1] or "\\\\", text)
