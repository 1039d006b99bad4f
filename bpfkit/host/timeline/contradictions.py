"""Refuses a timeline that cannot happen as it is written. Pure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.parsing import as_typed

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import LauncherSettings
    from bpfkit.protocol.timeline import Cue, TimelineSettings


def refuse_contradictions(timeline: TimelineSettings, job: LauncherSettings, hosts: Sequence[str]) -> None:
    cues = cues_of({"events": timeline.get("events", ())}, hosts)
    for cue in cues:
        if why := _why_impossible(cue, timeline, job, hosts):
            raise InputError(f"the event '{as_typed(cue)}' {why}")
    # While a whole job waits for its restart, no host has anything to strike.
    holds_all = job.get("restart") == "job"
    earlier_ones: list[Cue] = []
    for cue in sorted(cues, key=_start):
        earlier_ones = [one for one in earlier_ones if _stop(one) >= _start(cue)]
        for earlier in earlier_ones:
            if why := _why_they_clash(earlier, cue, holds_all):
                raise InputError(f"the events '{as_typed(earlier)}' and '{as_typed(cue)}' {why}")
        earlier_ones.append(cue)


def _why_impossible(
    cue: Cue, timeline: TimelineSettings, job: LauncherSettings, hosts: Sequence[str]
) -> str | None:
    if cue["host"] and cue["host"] not in hosts:
        return f"names a host that the job does not have. {suggestion(cue['host'], hosts)}"
    if (steps := job.get("steps")) and (cue["at_step"] or 0) >= steps:
        return f"would come after the job has ended, at --steps {steps}"
    if (timeout_s := job.get("timeout_s")) and (cue["at_s"] or 0) >= timeout_s:
        return f"would come after the job's time limit of {timeout_s:g} s"
    if cue.get("kills") and cue["for_s"] and job.get("restart", "never") == "never":
        return "delays a restart, and there is none. Give --restart job or --restart host"
    if cue["name"] == BANDWIDTH.key and timeline.get("bandwidth_trace"):
        return "contradicts the bandwidth trace. Put its rate into the trace"
    return None


def _why_they_clash(earlier: Cue, later: Cue, holds_all: bool) -> str | None:
    if earlier.get("condition") != later.get("condition") or bool(earlier["at_step"]) != bool(
        later["at_step"]
    ):
        return None
    is_on_its_host = earlier["host"] == later["host"]
    if _start(earlier) == _start(later):
        return "come at once, and contradict each other" if is_on_its_host else None
    if earlier.get("kills"):
        overlaps = is_on_its_host or holds_all
    else:
        overlaps = is_on_its_host and not later.get("kills")
    if overlaps and _start(later) < _stop(earlier):
        return "contradict each other, as the first has not ended when the second begins"
    return None


def _start(cue: Cue) -> float:
    return cue["at_step"] or cue["at_s"] or 0


def _stop(cue: Cue) -> float:
    """How long an event at a step lasts, in steps, is not known beforehand."""
    if cue["for_s"]:
        return _start(cue) + (0 if cue["at_step"] else cue["for_s"])
    return math.inf if "running_share" in cue else _start(cue)
