"""From a job's events, failure rate and trace to the one list that its launchers follow. Pure."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from bpfkit.common import defaults
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.timeline.events import SORTS, EventSort, sort_of

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import BandwidthTrace, Cue, Event, TimelineSettings

_DRAWN = 1000  # after so many failures, the same ones come again


def cues_of(settings: TimelineSettings, stepping_hosts: Sequence[str]) -> list[Cue]:
    cues = [_cue(event, "asked") for event in settings.get("events", ())]
    if mean_s := settings.get("fail_every_s"):
        cues += _failures(mean_s, settings.get("fail_seed", defaults.FAIL_SEED), stepping_hosts)
    if trace := settings.get("bandwidth_trace"):
        cues += _parts(trace)
    return cues


def sort_of_event(event: Event) -> EventSort:
    return sort_of(event["name"]) or SORTS[event["name"]]


def _cue(event: Event, source: Literal["asked", "drawn", "trace"], every_s: float | None = None) -> Cue:
    return {**event, **sort_of_event(event).action(event), "source": source, "every_s": every_s}


def _failures(mean_s: float, seed: int, hosts: Sequence[str]) -> Iterator[Cue]:
    """Draw a Poisson process. One seed gives the same victims at every rate, at times that scale with it."""
    draw = random.Random(seed).random  # the one method whose numbers are the same in every Python
    at_s, failures = 0.0, []
    for _ in range(_DRAWN):
        at_s -= mean_s * math.log(1 - draw())
        failures.append((round(at_s, 3), hosts[int(draw() * len(hosts))]))
    for time_s, host in failures:
        yield _cue(_at(time_s, "kill", host, host, None), "drawn", round(at_s, 3))


def _parts(trace: BandwidthTrace) -> Iterator[Cue]:
    for start_s, rate in trace["parts"]:
        event = _at(start_s, BANDWIDTH.key, BANDWIDTH.unit.as_typed(rate), None, rate)
        yield _cue(event, "trace", trace["period_s"])


def _at(at_s: float, name: str, spelling: str, host: str | None, value: float | None) -> Event:
    what = f"{name} {spelling}"
    return {
        "what": what,
        "name": name,
        "at_s": at_s,
        "at_step": None,
        "host": host,
        "value": value,
        "for_s": None,
    }
