"""The trace JSON that jax.profiler writes beside its protobuf. Its clock starts with the recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from bpfkit.traces.decoding.device_steps import bound_by_device, link_launches
from bpfkit.traces.decoding.events import ChromeEvent, Event, TableBuilder, count, is_timed, to_ns
from bpfkit.traces.decoding.kernel_names import communicates
from bpfkit.traces.decoding.messages import op_in
from bpfkit.traces.decoding.stream import EventStream
from bpfkit.traces.readers import CommPatterns, Head
from bpfkit.traces.readers._chrome import ChromeReader
from bpfkit.traces.spans import UNKNOWN, Collective, Mask, SpanKind, StepSpan, Trace, TraceOrigin, Track

EVENT_LIMIT = 1_000_000

_PROCESS = re.compile(r"/(host|device):")
_COMM = re.compile(
    r"nccl|(ragged-)?(all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective[-_])"
    r"|(psum|pmax|pmin|ppermute|send|recv)(\b|_)",
    re.IGNORECASE,
)
_CONTROL_FLOW = re.compile(r"(while|call|conditional|cond)(\.\d+)*$")


class JaxReader(ChromeReader):
    title = "JAX"
    order = 20

    def recognises(self, path: Path, head: Head) -> bool:
        return any(
            event.name == "process_name" and _PROCESS.search(str(event.args.name)) for event in head.events
        )

    def read_events(self, stream: EventStream[Event], comm: CommPatterns) -> Trace:
        builder = TableBuilder()
        layout = _Layout(comm)
        steps: list[StepSpan] = []
        by_device: dict[str, list[int]] = defaultdict(list)  # The places of its collectives.
        ids: list[int] = []
        for piece in stream:
            for event in piece:
                if event.ph == "M":
                    layout.learn(event)
            spans = [event for event in piece if event.ph == "X"]
            for place, span in enumerate(spans, len(ids)):
                kind = layout.kind(span)
                span.cat = kind.name  # JAX has no categories, and one name can be of two kinds.
                if kind in (SpanKind.HOST_COMM, SpanKind.DEVICE_COMM):
                    by_device[f"{span.pid} {span.args.device_ordinal}"].append(place)
                elif kind == SpanKind.STEP and is_timed(span) and to_ns(span.dur):
                    start = to_ns(span.ts)
                    steps.append(StepSpan(count(span.args.step_num), start, start + to_ns(span.dur)))
            builder.add(spans, lambda span: SpanKind[span.cat])
            # A device's other tracks repeat its work, so must not pass for the calls that launched it.
            ids += [UNKNOWN if layout.repeats(span) else count(span.args.correlation_id) for span in spans]
        trace, _, places = builder.finish(TraceOrigin(self.name))
        correlation = np.array(ids)[places]
        trace.steps = sorted(steps, key=lambda step: step.start)
        bound_by_device(trace, correlation, link_launches(trace, correlation))
        if by_device:
            trace.collectives = _collectives(trace, np.isin(places, by_device[min(by_device)]))
        if (devices := max(len(by_device), len(layout.devices))) > 1:
            trace.notes.append(
                f"its {devices} devices are pooled as one rank; collectives are the first device's"
            )
        if EVENT_LIMIT <= len(ids) <= EVENT_LIMIT * 1.001:
            trace.notes.append("JAX stops writing at a million events; what followed is lost")
        return trace

    def is_python_call(self, event: ChromeEvent) -> bool:
        return event.name.startswith("$")

    def writer(self, name: PurePosixPath) -> str:
        return re.sub(r"plugins/profile/[^/]+/", "", str(name))  # Each recording gets a dated folder.

    def repeats_a_trace(self, name: PurePosixPath, names: Sequence[PurePosixPath]) -> bool:
        return name.name.endswith((".xplane.pb", "perfetto_trace.json.gz")) and any(
            other.parent == name.parent and other.name.endswith(".trace.json.gz") for other in names
        )


def _collectives(trace: Trace, chosen: Mask) -> list[Collective]:
    rows = np.column_stack([trace.name, trace.start, trace.end, trace.issued])[chosen].tolist()
    return [Collective(op_in(trace.names[name]), start, end, issued) for name, start, end, issued in rows]


class _Layout:
    """Knows which tracks hold a device's work. The others repeat that work, grouped by module or scope."""

    def __init__(self, comm: CommPatterns) -> None:
        self.comm = comm
        self.devices: set[int | str] = set()
        self.work_tracks: dict[Track, str] = {}

    def learn(self, event: Event) -> None:
        name = str(event.args.name)
        if event.name == "process_name" and "/device:" in name:
            self.devices.add(event.pid)
        elif event.name == "thread_name" and name.startswith(("Stream", "XLA Ops")):
            self.work_tracks[event.pid, event.tid] = name

    def kind(self, span: Event) -> SpanKind:
        if span.pid in self.devices:
            track = self.work_tracks.get((span.pid, span.tid))
            if track is None or (track == "XLA Ops" and self._has_streams(span.pid)):
                return SpanKind.OTHER
            if span.name.startswith(("Memcpy", "Memset")):
                return SpanKind.DEVICE_COPY
            return self._work(span.name, SpanKind.KERNEL, SpanKind.DEVICE_COMM)
        if count(span.args.step_num) != UNKNOWN:
            return SpanKind.STEP
        if span.args.hlo_op is None or self.devices:
            return SpanKind.OTHER
        return self._work(span.name, SpanKind.OPERATOR, SpanKind.HOST_COMM)

    def repeats(self, span: Event) -> bool:
        return span.pid in self.devices and span.cat == SpanKind.OTHER.name

    def _has_streams(self, device: int | str) -> bool:
        return any(pid == device and name != "XLA Ops" for (pid, _), name in self.work_tracks.items())

    def _work(self, name: str, compute: SpanKind, comm: SpanKind) -> SpanKind:
        if _COMM.match(name) or communicates(name) or any(pattern.search(name) for pattern in self.comm):
            return comm
        return SpanKind.OTHER if _CONTROL_FLOW.match(name) else compute
