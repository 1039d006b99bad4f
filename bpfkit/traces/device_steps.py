"""Bounds steps by the work that they launched, as a GPU may run far behind its host."""

import numpy as np

from bpfkit.traces.spans import DEVICE_WORK, UNKNOWN, StepSpan, Trace


def bound_by_device(trace: Trace) -> list[StepSpan]:
    """Move each edge of a step to when all the work launched before it had ended, if that is later."""
    launched = np.flatnonzero(trace.of(*DEVICE_WORK) & (trace.issued != UNKNOWN))
    if not trace.steps or not len(launched):
        return []
    launched = launched[np.argsort(trace.issued[launched])]
    number, *host_edges = np.array(trace.steps).T
    done = np.append(trace.start.min(), np.maximum.accumulate(trace.end[launched]))
    start, end = np.maximum(host_edges, done[np.searchsorted(trace.issued[launched], host_edges)])
    return list(map(StepSpan, number.tolist(), start.tolist(), end.tolist()))


def begins_with_backlog(trace: Trace) -> bool:
    """Tell whether the first step found the GPU busy with work from before the recording."""
    work = trace.of(*DEVICE_WORK)
    launched = work & (trace.issued != UNKNOWN)
    if not trace.steps or not launched.any():
        return False
    earlier = work & ~launched & (trace.start < trace.start[launched].min())
    return bool((trace.end[earlier] > trace.steps[0].start).any())
