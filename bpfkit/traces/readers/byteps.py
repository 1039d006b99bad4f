"""BytePS's comm.json: one for each local rank, with a process for each tensor."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from bpfkit.traces.decoding.events import Event, TableBuilder, infer_steps, is_timed, to_ns
from bpfkit.traces.decoding.stream import EventStream
from bpfkit.traces.readers import CommPatterns, Head
from bpfkit.traces.readers._chrome import ChromeReader
from bpfkit.traces.spans import Collective, SpanKind, Trace, TraceOrigin

WHOLE = "PUSH_PULL"
TRANSFERS = ("REDUCE", "PUSH", "PULL", "BROADCAST", "PCIE_REDUCE")


class BytePSReader(ChromeReader):
    title = "BytePS"
    order = 40
    records_compute = False
    process_per_tensor = True

    def recognises(self, path: Path, head: Head) -> bool:
        return any(event.cat == "Comm" and str(event.pid).startswith("Comm.") for event in head.events)

    def read_events(self, stream: EventStream[Event], comm: CommPatterns) -> Trace:
        builder = TableBuilder()
        collectives = []
        ends: dict[int | str, list[int]] = defaultdict(list)
        for piece in stream:
            spans = [event for event in piece if event.ph == "X"]
            for span in spans:
                span.name = WHOLE if span.tid == "total" else span.name.rpartition(".")[2]
                if span.tid == "total" and is_timed(span):
                    start = to_ns(span.ts)
                    end = start + to_ns(span.dur)
                    collectives.append(Collective("push_pull", start, end, start, group=str(span.pid)))
                    ends[span.pid].append(end)
            builder.add(spans, _classify)
        trace = builder.finish(TraceOrigin(self.name)).trace
        trace.collectives = collectives
        infer_steps(trace, ends.values())
        return trace

    def local_rank(self, name: PurePosixPath) -> int | None:
        folder = name.parent.name
        return int(folder) if folder.isdecimal() else None


def _classify(span: Event) -> SpanKind:
    return SpanKind.HOST_COMM if span.name in TRANSFERS else SpanKind.COMM_PHASE
