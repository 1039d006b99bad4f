"""BytePS's comm.json: one for each local rank, with a process for each tensor."""

from collections import defaultdict
from collections.abc import Iterable

from bpfkit.traces.events import Event, TableBuilder, infer_steps, is_timed, to_ns
from bpfkit.traces.spans import Collective, SpanKind, Trace, TraceOrigin

WHOLE = "PUSH_PULL"
TRANSFERS = ("REDUCE", "PUSH", "PULL", "BROADCAST", "PCIE_REDUCE")


def recognises(events: list[Event]) -> bool:
    return any(event.cat == "Comm" and str(event.pid).startswith("Comm.") for event in events)


def read(pieces: Iterable[list[Event]]) -> Trace:
    builder = TableBuilder()
    collectives = []
    ends: dict[int | str, list[int]] = defaultdict(list)
    for piece in pieces:
        spans = [event for event in piece if event.ph == "X"]
        for span in spans:
            span.name = WHOLE if span.tid == "total" else span.name.rpartition(".")[2]
            if span.tid == "total" and is_timed(span):
                start = to_ns(span.ts)
                end = start + to_ns(span.dur)
                collectives.append(Collective("push_pull", start, end, start, group=str(span.pid)))
                ends[span.pid].append(end)
        builder.add(spans, lambda span: SpanKind.HOST_COMM if span.name in TRANSFERS else SpanKind.COMM_PHASE)
    trace, _, _ = builder.finish(TraceOrigin("byteps"))
    trace.collectives = collectives
    infer_steps(trace, ends.values())
    return trace
