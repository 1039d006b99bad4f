"""From an event as users type it, `WHEN WHAT`, to its parts, and back."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from bpfkit.common.parse import parse_duration, parse_integer
from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.host.timeline.events import SORTS, sort_of

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Event

_EVENT = re.compile(
    r"(?:at )?(?:step ?(?P<step>\S+?)|(?P<time>[\d.].*?)) ?[:,]? (?!(?:ms|s|sec|m|min|h|d)\b)"
    r"(?P<word>[a-z]\w*)(?P<operands>(?: \S+)*?)(?: for (?P<duration>.+))?",
    re.IGNORECASE,
)
_LONGEST = 300
_SHORTEST_S = 0.01


def parse_event(text: str) -> Event:
    found = _EVENT.fullmatch(" ".join(text.split())) if len(text) <= _LONGEST else None
    if not found:
        raise InputError(
            f"{text[:_LONGEST]!r} is not an event. Write WHEN and WHAT, as in '20s kill node2' or "
            "'step 100 pause node2 for 5s'"
        )
    word = found["word"].lower()
    sort = sort_of(word)
    if sort is None:
        known = [word for sort in SORTS for word in sort.words]
        raise InputError(f"unknown event {word!r}. {suggestion(word, known)}")
    operands = sort.read(word, found["operands"].split())
    for_s = _parse_time(found["duration"]) if found["duration"] else None
    if for_s is not None and for_s < _SHORTEST_S:
        raise InputError(f"an event lasts at least {_seconds(_SHORTEST_S)}, and not {found['duration']}")
    if sort.needs_duration and not for_s:
        raise InputError(f"say how long the {word} lasts, as in '{sort.example}'")
    return {
        "what": f"{word} {operands.spelling}" + (f" for {_seconds(for_s)}" if for_s else ""),
        "name": word,
        "at_s": _parse_time(found["time"]) if found["time"] else None,
        "at_step": parse_integer(found["step"]) if found["step"] else None,
        "host": operands.host,
        "value": operands.value,
        "for_s": for_s,
    }


def as_typed(event: Event) -> str:
    when = f"step {event['at_step']}" if event["at_s"] is None else _seconds(event["at_s"])
    return f"{when} {event['what']}"


def _parse_time(text: str) -> float:
    return 0 if re.fullmatch(r"0+(\.0*)? ?[a-z]*", text.strip()) else round(parse_duration(text), 3)


def _seconds(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"
