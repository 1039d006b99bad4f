"""Holds what the launchers saw against what was asked. Pure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from bpfkit.host.timeline.cues import sort_of_event
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.host.timeline.story import Act, Story, Stretch

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Cue, Happening, ProvenEvent, Verdict

_DIGITS = 3


def verdicts(story: Story, stall_s: Callable[[Stretch], float | None]) -> Iterator[Verdict]:
    """Judge each asked event, and each other that came due, in the order of their cues."""
    acts: dict[tuple[int, int], list[Act]] = {}
    misses: dict[tuple[int, int], list[Happening]] = {}
    for act in story.acts:
        acts.setdefault(act.occurrence, []).append(act)
    for line in story.lines("missed"):
        misses.setdefault(story.occurrence_of(line), []).append(line)
    asked = ((index, 0) for index, cue in enumerate(story.cues) if cue["source"] == "asked")
    for occurrence in sorted({*asked, *acts, *misses}):
        cue = story.cues[occurrence[0]]
        verdict = _verdict(cue, story.origin or 0, acts.get(occurrence, []), misses.get(occurrence, []))
        if cue["host"] and occurrence in acts:
            verdict["event"]["stall_s"] = _rounded(stall_s(acts[occurrence][0].stretch))
        yield {**verdict, "occurrence": list(occurrence)}


def _verdict(cue: Cue, origin: float, acts: Sequence[Act], misses: Sequence[Happening]) -> Verdict:
    findings = [sort_of_event(cue).prove(cue, act.began, act.ended) for act in acts]
    lines = [*(act.began for act in acts), *misses]
    last = max((act.began for act in acts), key=lambda line: line["time"]) if acts and not misses else None
    event: ProvenEvent = {
        "what": cue["what"],
        "name": cue["name"],
        "host": cue["host"],
        "source": cue["source"],
        "asked_s": _rounded(lines[0]["due"] - origin) if lines else cue["at_s"],
        "asked_step": cue["at_step"],
        "happened_s": _rounded(last["time"] - origin) if last else None,
        "happened_step": last.get("step") if last else None,
        "ended_s": _rounded(max((act.ended["time"] - origin for act in acts if act.ended), default=None)),
        "value": cue["value"],
        "measured": max((found.measured for found in findings if found.measured is not None), default=None),
        "stall_s": None,
    }
    if cue["at_s"] is not None and not cue["every_s"]:  # not as clocks have passed it on
        event["asked_s"] = cue["at_s"]
    this_round: Cue = {**cue, "at_s": event["asked_s"]} if cue["every_s"] else cue
    name = f"'{as_typed(this_round)}'"
    objections = [
        *(f"{name} did not happen on {line['host']}: {line['why']}" for line in misses),
        *(f"{name} went wrong on {act.host}: {f.objection}" for act, f in zip(acts, findings) if f.objection),
    ]
    if not lines:
        objections.append(f"{name} did not happen: the job ended before that")
    return {"occurrence": [], "event": event, "objections": objections}


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, _DIGITS)
