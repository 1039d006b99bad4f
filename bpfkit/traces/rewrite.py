"""Rewrites one file's events for a merged trace: new times, and processes, threads and arrows of its own."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from isal import isal_zlib

from bpfkit.traces.decoding.chunks import GZIP_WINDOW
from bpfkit.traces.decoding.events import LATEST_US, LONGEST_RECORDING_US, ChromeEvent, to_ns
from bpfkit.traces.decoding.stream import UNDECODABLE
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.readers import READERS, Reader
from bpfkit.traces.spans import ON_DEVICE, Numbering, Trace, Track

FLOW_PHASES = ("s", "t", "f")
Pid = int | str


@dataclass(frozen=True)
class Part:
    """One file's share of a merged trace."""

    source: Path
    process: int
    format: str
    target: Path
    title: str
    number: int
    of: int  # How many parts there are. Each takes every `of`-th id, so that none clash.
    shift: int  # Nanoseconds to add to its times.
    steps: frozenset[int] | None
    python_calls: bool
    gzipped: bool


class Written(NamedTuple):
    events: int
    json_bytes: int  # Before compression.


class _Naming(msgspec.Struct):
    name: str = ""
    labels: str = ""


def pack(data: bytes, gzipped: bool) -> bytes:
    """Compress data if asked. Whole gzip members can follow each other, so workers compress apart."""
    return isal_zlib.compress(data, 1, GZIP_WINDOW) if gzipped else data


def write_part(part: Part) -> Written:
    """Write a part's events to its target, each after a comma."""
    reader = READERS[part.format]
    trace = reader.read_process(part.source, part.process, comm=())
    rewriter = _Rewriter(part, reader, trace)
    pieces = reader.chrome_events(part.source, trace)
    del trace  # It is large, and need not stay in memory while the events stream through.
    events = size = 0
    with part.target.open("wb") as file:

        def write(kept: list[ChromeEvent]) -> int:
            if not kept:
                return 0
            data = b",\n" + msgspec.json.encode(kept)[1:-1]
            file.write(pack(data, part.gzipped))
            return len(data)

        for piece in pieces:
            kept = [event for event in piece if rewriter.rewrite(event)]
            events += len(kept)
            size += write(kept)
        size += write(rewriter.names())
    return Written(events, size)


class _Rewriter:
    def __init__(self, part: Part, reader: Reader, trace: Trace) -> None:
        self.part = part
        self.reader = reader
        self.base_ns = trace.origin.base_ns
        self.first = int(trace.start.min())
        self.last = int(trace.end.max())
        self.devices = {trace.tracks[track][0] for track in np.unique(trace.track[trace.of(*ON_DEVICE)])}
        self.windows = None if part.steps is None else _windows(trace, part.steps)
        self.lanes = _overflow_lanes(trace)
        self.arrow_lanes = {(track, start): lane for (track, start, _), lane in self.lanes.items()}
        self.ids = Numbering[tuple[Pid, ...]]()
        self.places: dict[tuple[Track, int], tuple[int, int]] = {}
        self.process_names: dict[Pid, dict[str, str]] = defaultdict(dict)
        self.thread_names: dict[Track, str] = {}
        self.open_spans: dict[Track, list[bool]] = defaultdict(list)

    def rewrite(self, event: ChromeEvent) -> bool:
        """Change the event in place, and tell whether it is to be kept."""
        if event.ph == "M":
            self._learn_name(event)
            return False
        if event.ts is None or not abs(event.ts) < LATEST_US:
            return False
        track = (event.pid, event.tid)
        start = self.base_ns + to_ns(event.ts)
        lane = 0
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

    def _wanted(self, event: ChromeEvent, track: Track, start: int) -> bool:
        if event.ph == "E":
            return bool(self.open_spans[track]) and self.open_spans[track].pop()
        wanted = self.first <= start <= self.last
        if wanted and not self.part.python_calls:
            wanted = not self.reader.is_python_call(event)
        if wanted and self.windows:
            edges = self.windows.on_device if event.pid in self.devices else self.windows.on_host
            wanted = bisect_right(edges, start) % 2 == 1
        if event.ph == "B":
            self.open_spans[track].append(wanted)
        return wanted

    def _new_place(self, track: Track, lane: int) -> tuple[int, int]:
        process = () if self.reader.process_per_tensor else track[:1]
        pid, tid = (self.ids[key] * self.part.of + self.part.number + 1 for key in (process, (*track, lane)))
        self.places[track, lane] = pid, tid
        return pid, tid

    def _learn_name(self, event: ChromeEvent) -> None:
        try:
            naming = msgspec.json.decode(event.args, type=_Naming)
        except UNDECODABLE:
            return
        if event.name in ("process_name", "process_labels"):
            self.process_names[event.pid][event.name] = naming.name or naming.labels
        elif event.name == "thread_name":
            self.thread_names[event.pid, event.tid] = naming.name

    def names(self) -> list[ChromeEvent]:
        """Make the events that name the processes and threads that kept an event."""
        events = []
        seen: set[int] = set()
        for ((old_pid, old_tid), lane), (pid, tid) in self.places.items():
            told = self.process_names[old_pid]
            process = told.get("process_labels") or told.get("process_name") or str(old_pid)
            thread = self.thread_names.get((old_pid, old_tid), "").strip() or str(old_tid or "")
            if self.reader.process_per_tensor:
                thread = f"{process} {thread}".strip()
                process = self.reader.name
            if pid not in seen:
                order = self.part.number * 1000 + min(len(seen), 499)
                if old_pid in self.devices:
                    order += 500  # Below the same rank's host.
                events.append(_metadata("process_name", pid, 0, name=f"{self.part.title}: {process}"))
                events.append(_metadata("process_sort_index", pid, 0, sort_index=order))
                seen.add(pid)
            events.append(_metadata("thread_name", pid, tid, name=thread + (" (overlap)" if lane else "")))
        return events


def _metadata(what: str, pid: int, tid: int, **args: object) -> ChromeEvent:
    return ChromeEvent("M", name=what, pid=pid, tid=tid, args=msgspec.Raw(msgspec.json.encode(args)))


class _Windows(NamedTuple):
    """The times to keep, as starts and ends in turn."""

    on_host: list[int]
    on_device: list[int]


def _windows(trace: Trace, wanted: frozenset[int]) -> _Windows:
    """Find the times of the wanted steps on the host, and on devices, which run a step's work later."""
    host = [(step.start, step.end) for step in trace.steps if step.number in wanted]
    device = []
    on_device = trace.of(*ON_DEVICE)
    for start, end in host:
        launched = trace.start[on_device & (trace.issued >= start) & (trace.issued < end)]
        # The device's own copy of a step's marker starts a nanosecond before its first kernel.
        device.append((int(launched.min()) - 2, int(launched.max()) + 1) if len(launched) else (start, end))
    return _Windows(_edges(host), _edges(device))


def _edges(windows: list[tuple[int, int]]) -> list[int]:
    blocks = Blocks.covering(*np.array(windows, dtype=np.int64).reshape(-1, 2).T)
    edges: list[int] = np.stack([blocks.start, blocks.end], axis=1).ravel().tolist()
    return edges


def _overflow_lanes(trace: Trace) -> dict[tuple[Track, int, int], int]:
    """Give a further thread to each span that partly overlaps another, as Perfetto would drop it."""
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
