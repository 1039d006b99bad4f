"""A toy trace reader. To try it, copy this file to bpfkit/traces/readers/toy.py.

Its format is an SQLite database with one table: toy_spans(category, name, thread, start_us, length_us).
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from bpfkit.traces.decoding.events import Event, TableBuilder
from bpfkit.traces.decoding.stream import NotATrace
from bpfkit.traces.readers import CommPatterns, Head, Reader
from bpfkit.traces.spans import Collective, SpanKind, StepSpan, Trace, TraceOrigin

KINDS = {"step": SpanKind.STEP, "compute": SpanKind.OPERATOR, "all_reduce": SpanKind.HOST_COMM}


class ToyReader(Reader):
    title = "Toy"

    def recognises(self, path: Path, head: Head) -> bool:
        return head.start.startswith(b"SQLite format 3") and b"toy_spans" in head.start

    def read(self, path: Path, comm: CommPatterns) -> Trace:
        builder = TableBuilder()
        builder.add(_spans(path), lambda span: KINDS.get(span.cat, SpanKind.OTHER))
        trace = builder.finish(TraceOrigin(self.name)).trace
        for number, (start, end) in enumerate(trace.times_of(SpanKind.STEP)):
            trace.steps.append(StepSpan(number, start, end))
        for start, end in trace.times_of(SpanKind.HOST_COMM):
            trace.collectives.append(Collective("all_reduce", start, end, issued=start))
        return trace


def _spans(path: Path) -> list[Event]:
    try:
        with closing(sqlite3.connect(path)) as database:
            rows = database.execute("SELECT * FROM toy_spans ORDER BY start_us").fetchall()
    except sqlite3.Error as error:
        raise NotATrace(f"its database cannot be read ({error})") from None
    return [
        Event(cat=category, name=name, tid=thread, ts=start_us, dur=length_us)
        for category, name, thread, start_us, length_us in rows
    ]
