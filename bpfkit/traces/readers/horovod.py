"""Horovod's timeline: the whole job as rank 0 saw it, with a process for each tensor."""

import re
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bpfkit.traces.decoding.events import Args, Event, TableBuilder, count, infer_steps, is_timed, to_ns
from bpfkit.traces.decoding.messages import op_in, tensor_bytes
from bpfkit.traces.decoding.stream import EventStream
from bpfkit.traces.readers import CommPatterns, Head
from bpfkit.traces.readers._chrome import ChromeReader
from bpfkit.traces.spans import UNKNOWN, Collective, SpanKind, Trace, TraceOrigin

_TRANSFER = re.compile(r"(NCCL|MPI|GLOO|CCL|DDL|MLSL)_")
_OPERATIONS = ("ALLREDUCE", "ALLGATHER", "BROADCAST", "ALLTOALL", "REDUCESCATTER")


class HorovodReader(ChromeReader):
    title = "Horovod"
    order = 30
    records_compute = False
    one_file_for_all_ranks = True
    process_per_tensor = True

    def recognises(self, path: Path, head: Head) -> bool:
        return any(
            event.ph == "B" and not event.cat and event.name.removeprefix("NEGOTIATE_") in _OPERATIONS
            for event in head.events
        )

    def read_events(self, stream: EventStream[Event], comm: CommPatterns) -> Trace:
        builder = TableBuilder()
        timeline = _Timeline()
        for piece in stream:
            spans = [span for event in piece if (span := timeline.take(event))]
            builder.add(spans, _classify)
        if not stream.damage.lost:
            stream.damage.unclosed = False  # Older Horovod never closes its list.
        members = timeline.world_size
        trace = builder.finish(TraceOrigin(self.name, 0, members or None, base_ns=timeline.base_ns)).trace
        trace.collectives = [
            transfer._replace(group_size=members or UNKNOWN) for transfer in timeline.transfers
        ]
        if members > 1 and members in timeline.ready:
            trace.ready = np.array(timeline.ready[members], dtype=np.int64).reshape(-1, members)
        infer_steps(trace, [tensor.reduced_at for tensor in timeline.tensors.values()])
        if unfinished := sum(len(tensor.open_spans) for tensor in timeline.tensors.values()):
            trace.notes.append(f"spans that never end and were left out: {unfinished:,}")
        return trace


def _classify(span: Event) -> SpanKind:
    return SpanKind.HOST_COMM if _TRANSFER.match(span.name) else SpanKind.COMM_PHASE


@dataclass
class _Tensor:
    open_spans: list[Event] = field(default_factory=list)
    transfers: list[Event] = field(default_factory=list)
    ready: dict[int, int] = field(default_factory=dict)
    reduced_at: list[int] = field(default_factory=list)


class _Timeline:
    def __init__(self) -> None:
        self.base_ns = 0
        self.tensors: dict[int | str, _Tensor] = defaultdict(_Tensor)
        self.transfers: list[Collective] = []
        # When each rank was ready for an all-reduce, row after row, by how many ranks were marked.
        self.ready: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self.world_size = 0

    def take(self, event: Event) -> Event | None:
        """Take the next event in, and return the span that it closes, if it closes one."""
        tensor = self.tensors[event.pid]
        if event.ph == "B":
            tensor.open_spans.append(event)
        elif event.ph == "X" and (rank := count(event.name)) != UNKNOWN and is_timed(event):
            tensor.ready[rank] = self.base_ns + to_ns(event.ts)
            self.world_size = max(self.world_size, rank + 1)
        elif event.ph == "M" and isinstance(event.args.epoch_us, int) and 0 < event.args.epoch_us < 4e15:
            self.base_ns = event.args.epoch_us * 1000
        elif event.ph == "E" and tensor.open_spans:
            span = tensor.open_spans.pop()
            span.dur = event.ts - span.ts
            if is_timed(span):
                self._close(tensor, span, event)
            return span
        return None

    def _close(self, tensor: _Tensor, span: Event, closing: Event) -> None:
        if _TRANSFER.match(span.name):
            tensor.transfers.append(span)
        elif span.name.startswith("NEGOTIATE_"):
            if span.name == "NEGOTIATE_ALLREDUCE":
                self.ready[len(tensor.ready)].extend(time for _, time in sorted(tensor.ready.items()))
            tensor.ready = {}
        elif span.name in _OPERATIONS and tensor.transfers:
            first, last = tensor.transfers[0], tensor.transfers[-1]
            start = self.base_ns + to_ns(first.ts)
            end = self.base_ns + to_ns(last.ts + last.dur)
            self._fuse(Collective(op_in(span.name), start, max(start, end), start, _size(closing.args)))
            tensor.transfers.clear()
            if span.name == "ALLREDUCE":
                tensor.reduced_at.append(end)

    def _fuse(self, new: Collective) -> None:
        """Add a transfer, or join it to the last one if they overlap.

        Tensors that shared a fusion buffer each repeat its one transfer, and close one after another.
        """
        last = self.transfers[-1] if self.transfers else None
        if last and last.op == new.op and new.start < last.end and last.start < new.end:
            size = UNKNOWN if UNKNOWN in (last.size, new.size) else count(last.size + new.size)
            self.transfers[-1] = last._replace(end=max(last.end, new.end), size=size)
        else:
            self.transfers.append(new)


def _size(args: Args) -> int:
    if not isinstance(args.shape, str):
        return UNKNOWN
    return tensor_bytes(re.findall(r"\d+", args.shape), args.dtype)
