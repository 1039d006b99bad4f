"""One step of one file, thinned to what a page can draw."""

from dataclasses import dataclass

import msgspec
import numpy as np

from bpfkit.traces.one_rank.breakdown import Work
from bpfkit.traces.spans import Mask, StepSpan, Trace

RESOLUTION = 800  # Slices of a step: about one for each pixel of the page.


class Bar(msgspec.Struct, frozen=True, gc=False):
    """One or more spans, in nanoseconds after the step's start. It bears the longest one's name."""

    start: int
    end: int
    name: str
    spans: int


@dataclass(frozen=True)
class StepTimeline:
    step: StepSpan
    lanes: dict[str, list[Bar]]


def step_timeline(trace: Trace, work: Work, step: StepSpan) -> StepTimeline:
    masks = {"compute": work.compute, "communication": work.comm, "memory": work.copies}
    return StepTimeline(step, {lane: _bars(trace, mask, step) for lane, mask in masks.items()})


def _bars(trace: Trace, mask: Mask, step: StepSpan) -> list[Bar]:
    rows = np.flatnonzero(mask & (trace.end > step.start) & (trace.start < step.end))
    if not len(rows):
        return []
    rows = rows[np.lexsort((-trace.end[rows], trace.start[rows]))]
    start = np.maximum(trace.start[rows], step.start) - step.start
    end = np.minimum(trace.end[rows], step.end) - step.start
    reach = np.maximum.accumulate(end)
    # A span joins the bar before it if that hides it, or if both start in the same slice of the step.
    slices = start // ((step.end - step.start) // RESOLUTION + 1)
    visible = np.flatnonzero(np.append(True, end[1:] > reach[:-1]))
    firsts = visible[np.append(True, np.diff(slices[visible]) > 0)]
    spans = np.diff(firsts, append=len(rows))
    longest = rows[np.lexsort((start - end, np.repeat(firsts, spans)))[firsts]]
    names = [trace.names[name] for name in trace.name[longest].tolist()]
    return list(map(Bar, start[firsts].tolist(), reach[firsts + spans - 1].tolist(), names, spans.tolist()))
