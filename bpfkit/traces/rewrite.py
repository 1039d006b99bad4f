"""Rewrites one file's events for a merged trace: new times, and processes, threads and arrows of its own."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from isal import isal_zlib

from bpfkit.traces.chunks import GZIP_WINDOW
from bpfkit.traces.events import LATEST_US, LONGEST_RECORDING_US, to_ns
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.readers import read_trace
from bpfkit.traces.spans import ON_DEVICE, Numbering, Trace, Track
from bpfkit.traces.stream import UNDECODABLE, EventStream

FLOW_PHASES = ("s", "t", "f")
Pid = int | str


@dataclass(frozen=True)
class Part:
    source: Path
    target: Path
    title: str
    number: int
    of: int
    shift: int
    steps: frozenset[int] | None
    python_calls: bool
    gzipped: bool


class WholeEvent(msgspec.Struct, gc=False, omit_defaults=True):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | None = None
    dur: float | None = None
    id: int | str | None = None
    bp: str | None = None
    s: str | None = None
    cname: str | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Naming(msgspec.Struct):
    name: str = ""
    labels: str = ""


def pack(data: bytes, gzipped: bool) -> bytes:
    """Whole gzip members can follow each other in a file, so workers compress apart."""
    return isal_zlib.compress(data, 1, GZIP_WINDOW) if gzipped else data


def write_part(part: Part) -> tuple[int, int]:
    """Returns how many events were written, and their size before compression."""
    rewriter = _Rewriter(part, read_trace(part.source))
    events = size = 0
    with part.target.open("wb") as file:

        def write(kept: list[WholeEvent]) -> int:
            data = b",\n" + msgspec.json.encode(kept)[1:-1] if kept else b""
            file.write(pack(data, part.gzipped) if data else data)
            return len(data)

        for piece in EventStream(part.source, WholeEvent):
            kept = [event for event in piece if rewriter.rewrite(event)]
            events += len(kept)
            size += write(kept)
        size += write(rewriter.names())
    return events, size


class _Rewriter:
    def __init__(self, part: Part, trace: Trace) -> None:
        self.part = part
        self.base_ns, self.profiler = trace.origin.base_ns, trace.origin.format
        self.first, self.last = int(trace.start.min()), int(trace.end.max())
        self.devices = {trace.tracks[track][0] for track in np.unique(trace.track[trace.of(*ON_DEVICE)])}
        self.windows = None if part.steps is None else _windows(trace, part.steps)
        self.lanes = _overflow_lanes(trace)
        self.arrow_lanes = {(track, start): lane for (track, start, _), lane in self.lanes.items()}
        self.ids = Numbering[tuple[Pid, ...]]()
        self.places: dict[tuple[Track, int], tuple[int, int]] = {}
        self.process_names: dict[Pid, dict[str, str]] = defaultdict(dict)
        self.thread_names: dict[Track, str] = {}
        self.open_spans: dict[Track, list[bool]] = defaultdict(list)

    def rewrite(self, event: WholeEvent) -> bool:
        """Changes the event in place. False if it is to be left out."""
        if event.ph == "M":
            self._learn_name(event)
            return False
        if event.ts is None or not abs(event.ts) < LATEST_US:
            return False
        track, start, lane = (event.pid, event.tid), self.base_ns + to_ns(event.ts), 0
        if not self._wanted(event, track, start):
            return False
        if event.ph == "X":
            if event.dur is None or not 0 <= event.dur < LONGEST_RECORDING_US:
                return False
            length = to_ns(event.dur)
            event.dur = length / 1000
            lane = self.lanes.get((track, start, length), 0)
        elif event.ph in FLOW_PHASES:
            lane = self.arrow_lanes.get((track, start), 0)
        if event.id is not None:
            number = event.id if isinstance(event.id, int) else zlib.crc32(event.id.encode())
            event.id = number * self.part.of + self.part.number
        event.ts = (start + self.part.shift) / 1000
        event.pid, event.tid = self.places.get((track, lane)) or self._new_place(track, lane)
        return True

    def _wanted(self, event: WholeEvent, track: Track, start: int) -> bool:
        if event.ph == "E":
            return bool(self.open_spans[track]) and self.open_spans[track].pop()
        wanted = self.first <= start <= self.last and (self.part.python_calls or not _is_python(event))
        if wanted and self.windows:
            edges = self.windows[event.pid in self.devices]
            wanted = bisect_right(edges, start) % 2 == 1
        if event.ph == "B":
            self.open_spans[track].append(wanted)
        return wanted

    @property
    def _process_per_tensor(self) -> bool:
        return self.profiler in ("horovod", "byteps")

    def _new_place(self, track: Track, lane: int) -> tuple[int, int]:
        process = () if self._process_per_tensor else track[:1]
        pid, tid = (self.ids[key] * self.part.of + self.part.number + 1 for key in (process, (*track, lane)))
        self.places[track, lane] = pid, tid
        return pid, tid

    def _learn_name(self, event: WholeEvent) -> None:
        try:
            naming = msgspec.json.decode(event.args, type=_Naming)
        except UNDECODABLE:
            return
        if event.name in ("process_name", "process_labels"):
            self.process_names[event.pid][event.name] = naming.name or naming.labels
        elif event.name == "thread_name":
            self.thread_names[event.pid, event.tid] = naming.name

    def names(self) -> list[WholeEvent]:
        """Metadata for the processes and threads that kept an event."""
        events, seen = [], set[int]()
        for ((old_pid, old_tid), lane), (pid, tid) in self.places.items():
            told = self.process_names[old_pid]
            process = told.get("process_labels") or told.get("process_name") or str(old_pid)
            thread = self.thread_names.get((old_pid, old_tid), "").strip() or str(old_tid or "")
            if self._process_per_tensor:
                process, thread = self.profiler, f"{process} {thread}".strip()
            if pid not in seen:
                order = self.part.number * 1000 + min(len(seen), 499) + 500 * (old_pid in self.devices)
                events.append(_metadata("process_name", pid, 0, name=f"{self.part.title}: {process}"))
                events.append(_metadata("process_sort_index", pid, 0, sort_index=order))
                seen.add(pid)
            events.append(_metadata("thread_name", pid, tid, name=thread + (" (overlap)" if lane else "")))
        return events


def _metadata(what: str, pid: int, tid: int, **args: object) -> WholeEvent:
    return WholeEvent("M", name=what, pid=pid, tid=tid, args=msgspec.Raw(msgspec.json.encode(args)))


def _is_python(event: WholeEvent) -> bool:
    return event.cat == "python_function" or event.name.startswith("$")  # JAX's mark for a Python call.


def _windows(trace: Trace, wanted: frozenset[int]) -> tuple[list[int], list[int]]:
    """The edges of the times to keep, on the host and on devices, which run a step's work later."""
    host = [(step.start, step.end) for step in trace.steps if step.number in wanted]
    device, on_device = [], trace.of(*ON_DEVICE)
    for start, end in host:
        launched = trace.start[on_device & (trace.issued >= start) & (trace.issued < end)]
        # The device's own copy of a step's marker starts a nanosecond before its first kernel.
        device.append((int(launched.min()) - 2, int(launched.max()) + 1) if len(launched) else (start, end))
    return _edges(host), _edges(device)


def _edges(windows: list[tuple[int, int]]) -> list[int]:
    blocks = Blocks.covering(*np.array(windows, dtype=np.int64).reshape(-1, 2).T)
    edges: list[int] = np.stack([blocks.start, blocks.end], axis=1).ravel().tolist()
    return edges


def _overflow_lanes(trace: Trace) -> dict[tuple[Track, int, int], int]:
    """Perfetto drops a span that partly overlaps another on its thread. These get further threads."""
    moved = {}
    for rows in trace.by_track(trace.end > trace.start):
        track = trace.tracks[trace.track[rows[0]]]
        lanes: list[list[int]] = [[]]  # In each, the ends of the spans that are open.
        for start, end in zip(trace.start[rows].tolist(), trace.end[rows].tolist(), strict=True):
            for lane, open_ends in enumerate(lanes):  # noqa: B007
                while open_ends and open_ends[-1] <= start:
                    open_ends.pop()
                if not open_ends or end <= open_ends[-1]:
                    break
            open_ends.append(end)
            if lanes[-1]:
                lanes.append([])
            if lane:
                moved[track, start, end - start] = lane
    return moved
