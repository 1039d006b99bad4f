"""Where one file's time goes: in each step, and over the whole recording."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.readers import READERS
from bpfkit.traces.spans import DEVICE_WORK, ON_DEVICE, UNKNOWN, Mask, SpanKind, StepSpan, Trace

NO_OPERATORS = "no kernel or operator was recorded during the steps"


class StepTimes(NamedTuple):
    """One step, in nanoseconds. Each of `compute`, `compute_or_comm` and `busy` includes the one before."""

    number: int
    length: int
    compute: int
    compute_or_comm: int
    busy: int
    comm: int
    device_active: int

    @property
    def breakdown(self) -> dict[str, int]:
        """The nanoseconds of each field of `Breakdown`, in its order."""
        return {
            "step_ms": self.length,
            "compute_ms": self.compute,
            "exposed_comm_ms": self.compute_or_comm - self.compute,
            "memory_ms": self.busy - self.compute_or_comm,
            "idle_ms": self.length - self.busy,
            "comm_ms": self.comm,
            "gpu_active_ms": self.device_active,
        }

    @property
    def hidden_comm(self) -> int:
        return self.compute + self.comm - self.compute_or_comm


class Totals(NamedTuple):
    """Nanoseconds from the first kernel to the last, by Holistic Trace Analysis's definitions."""

    extent: int
    compute: int
    compute_or_comm: int
    busy: int
    comm: int
    hidden_comm: int


@dataclass(frozen=True)
class Work:
    """The rows that count as each sort of work."""

    on_gpu: bool
    compute: Mask
    comm: Mask
    copies: Mask


def find_work(trace: Trace) -> Work:
    on_gpu = bool(trace.of(*DEVICE_WORK).any())
    compute = trace.of(SpanKind.KERNEL) if on_gpu else trace.of(SpanKind.OPERATOR) & ~may_wait(trace)
    return Work(
        on_gpu, compute, trace.of(SpanKind.DEVICE_COMM, SpanKind.HOST_COMM), trace.of(SpanKind.DEVICE_COPY)
    )


def may_wait(trace: Trace) -> Mask:
    """Choose the calls of collectives, and the operators around one. Only their children surely compute."""
    operators = trace.of(SpanKind.OPERATOR)
    chosen = trace.of(SpanKind.COMM_CALL)
    for calls in trace.by_track(trace.of(SpanKind.COMM_CALL, SpanKind.HOST_COMM, SpanKind.COMM_SCOPE)):
        beside = np.flatnonzero(operators & (trace.track == trace.track[calls[0]]))
        inside = np.searchsorted(trace.start[calls], [trace.start[beside], trace.end[beside]])
        chosen[beside[inside[1] > inside[0]]] = True
    return chosen


def _blocks(trace: Trace, mask: Mask) -> Blocks:
    return Blocks.covering(trace.start[mask], trace.end[mask])


def stalled(trace: Trace, work: Work) -> Blocks:
    """Find the communication that no compute hides."""
    return _blocks(trace, work.comm) - _blocks(trace, work.compute)


def step_times(trace: Trace, work: Work) -> list[StepTimes]:
    if not trace.steps:
        return []
    number, start, end = np.array(trace.timed_steps).T
    compute, comm = _blocks(trace, work.compute), _blocks(trace, work.comm)
    either = compute | comm
    layers = (
        compute,
        either,
        either | _blocks(trace, work.copies),
        comm,
        _blocks(trace, trace.of(*DEVICE_WORK)),
    )
    columns = np.stack([number, end - start, *(layer.length_within(start, end) for layer in layers)], axis=1)
    return [StepTimes(*row) for row in columns.tolist()]


def unlaunched(trace: Trace) -> Mask:
    """Choose the device events with no recorded launch, which HTA leaves out of a stepped trace's totals."""
    step_names = np.unique(trace.name[trace.of(SpanKind.STEP)])
    orphans: Mask = trace.of(*ON_DEVICE) & (trace.issued == UNKNOWN)
    return orphans if len(step_names) > 1 else np.zeros_like(orphans)


def totals(trace: Trace, work: Work) -> Totals:
    kept = ~unlaunched(trace)
    compute, comm = _blocks(trace, work.compute & kept), _blocks(trace, work.comm & kept)
    either = compute | comm
    busy = _blocks(trace, trace.of(*ON_DEVICE) & kept) if work.on_gpu else either
    # gloo moves a GPU's tensors on the host, outside the time that the GPU's own events cover.
    within_busy = busy.length + either.length - (busy | either).length
    hidden = compute.length + comm.length - either.length
    return Totals(busy.extent, compute.length, within_busy, busy.length, comm.length, hidden)


def why_compute_is_unknown(trace: Trace, steps: list[StepTimes]) -> str | None:
    reader = READERS[trace.origin.format]
    if not reader.records_compute:
        return f"{reader.title} timelines record only communication"
    if steps and not any(step.compute or step.device_active for step in steps):
        return NO_OPERATORS
    return None


def whole_recording(trace: Trace, work: Work) -> StepSpan:
    """Span all the recorded work, to stand in for a step where none is marked."""
    mask = work.compute | work.comm | work.copies
    rows = mask if mask.any() else slice(None)
    return StepSpan(UNKNOWN, int(trace.start[rows].min()), int(trace.end[rows].max()))
