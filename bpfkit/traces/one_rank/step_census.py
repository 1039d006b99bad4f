"""Which of one file's steps were recorded whole, and what it takes to compare them with the others."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.breakdown import StepTimes
from bpfkit.traces.one_rank.lost_work import Launches
from bpfkit.traces.spans import DEVICE_WORK, UNKNOWN, Ints, Mask, SpanKind, Trace, sum_by_step

TOLERANCE = 0.03  # How far a flaw of the recording may move a figure.


class Flaw(IntEnum):
    """Of a step's several flaws, the last is the one that is told."""

    NONE = 0
    FOLLOWS_A_LOSS = 1
    CUT = 2  # The host launched its work while the GPU was still busy with work from before the recording.
    LOST = 3
    UNFINISHED = 4


@dataclass(frozen=True)
class StepCensus:
    """Each array has a row for each step."""

    number: Ints
    flaw: Ints
    pattern: Ints  # Equal for steps in which the host made the same calls.
    launches: Ints
    size: Ints  # The bytes of its collectives and messages.
    times: NDArray[np.int64]  # The columns are those of `StepTimes`.
    lost: int  # The launches that lack some of their work.


def take_census(trace: Trace, step_times: list[StepTimes]) -> StepCensus:
    launches = Launches(trace)
    times = np.array(step_times, dtype=np.int64).reshape(-1, len(StepTimes._fields))
    if not trace.steps:
        none = times[:, 0]
        return StepCensus(none, none, none, none, none, times, launches.lost_without_steps())
    losses = launches.by_step()
    flaw = np.where(losses.follows_a_loss, Flaw.FOLLOWS_A_LOSS, Flaw.NONE)
    flaw[losses.lost > 0] = Flaw.LOST
    flaw[losses.is_unfinished] = Flaw.UNFINISHED
    flaw[: _count_cut_steps(trace, step_times, flaw == Flaw.NONE)] = Flaw.CUT
    if flaw[0] == Flaw.LOST and not np.any(trace.of(*DEVICE_WORK) & (trace.issued == UNKNOWN)):
        # What queued behind the lost work was taken to have queued behind a backlog.
        times[0, StepTimes._fields.index("length")] += trace.timed_steps[0].start - trace.steps[0].start
    transfers = [(one.issued, max(one.size, 0)) for one in trace.collectives]
    transfers += [(one.issued, max(one.size, 0)) for one in trace.endpoints]
    size = sum_by_step(trace.steps, *np.array(transfers, dtype=np.int64).reshape(-1, 2).T)
    return StepCensus(times[:, 0], flaw, losses.pattern, losses.launches, size, times, int(losses.lost.sum()))


def _count_cut_steps(trace: Trace, times: list[StepTimes], is_whole: Mask) -> int:
    """Count the first steps that a backlog made short, as the GPU then did not have to wait for its host."""
    idle = np.array([step.length - step.busy for step in times])
    for place, (on_host, on_gpu) in enumerate(zip(trace.steps, trace.timed_steps, strict=True)):
        length = on_gpu.end - on_gpu.start
        caught_up = (on_host.end - on_host.start) - length
        if not is_whole[place] or on_gpu.start == on_host.start or caught_up <= TOLERANCE * length:
            return place
        later = idle[place + 1 :][is_whole[place + 1 :]]
        usual_length = length - idle[place] + later.mean() if len(later) else length
        # Any call of the GPU's runtime may block. The rest of the host's time is needed in every step.
        calls = trace.of(SpanKind.LAUNCH, SpanKind.HOST_WAIT)
        step = Blocks(np.array([on_host.start]), np.array([on_host.end]))
        host_work = (step - Blocks.covering(trace.start[calls], trace.end[calls])).length
        if max(usual_length, host_work) <= (1 + TOLERANCE) * length:
            return place
    return len(times)


def only_steps(trace: Trace, numbers: frozenset[int]) -> Trace:
    """Keep some consecutive steps, and the transfers that they issued. The table of spans stays whole."""
    steps = [step for step in trace.steps if step.number in numbers]
    start, end = steps[0].start, steps[-1].end
    return replace(
        trace,
        steps=steps,
        device_steps=[step for step in trace.device_steps if step.number in numbers],
        collectives=[one for one in trace.collectives if start <= one.issued < end],
        endpoints=[one for one in trace.endpoints if start <= one.issued < end],
    )
