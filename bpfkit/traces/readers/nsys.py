"""The sqlite exports of NVIDIA Nsight Systems. One export holds every process that nsys watched."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from bpfkit.traces.decoding.chunks import Damage, read_chunks
from bpfkit.traces.decoding.device_steps import (
    bound_by_device,
    link_launches,
    link_syncs,
    mark_blocking_copies,
)
from bpfkit.traces.decoding.kernel_names import communicates
from bpfkit.traces.decoding.stream import NotATrace
from bpfkit.traces.readers import CommPatterns, Head, Reader
from bpfkit.traces.readers._nsys_export import (
    CALLS,
    COPIES,
    FILLS,
    GRAPHS,
    KERNELS,
    RANGES,
    THREAD,
    Export,
    open_export,
    stream_track,
)
from bpfkit.traces.readers._nsys_nccl import NCCL_CALL, Call, Payloads, find_collectives
from bpfkit.traces.readers._nsys_syncs import find_syncs
from bpfkit.traces.spans import (
    UNKNOWN,
    YEAR_2001_NS,
    Ints,
    Numbering,
    SpanKind,
    StepSpan,
    Trace,
    TraceOrigin,
    Track,
)

SQLITE_MAGIC = b"SQLite format 3\0"
REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
GRAPH = "CUDA graph"
NO_KERNELS = "it is an export of Nsight Systems with no kernels; record with `--trace=cuda,nvtx`"
NOT_EXPORTED = (
    "it is a report of Nsight Systems, which only nsys can open; "
    "run `nsys export --type=sqlite --include-blobs=true` on it"
)
WHOLE_GRAPHS = "CUDA graphs were recorded whole, and count as compute; record with `--cuda-graph-trace=node`"

_STEP = re.compile(r"ProfilerStep#(\d{1,15})$")
_CALL_VERSION = re.compile(r"(_v\d+|_ptsz|_ptds)+$")
_OPERATOR_DETAILS = re.compile(r", (seq|op_id|sizes) = ")  # As torch's emit_nvtx adds them.
_COMM_CALL = re.compile(r"nccl:|_?c10d(_functional)?::|record_param_comms")
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_PUSHED_OR_STARTED = "eventType IN (59, 60)"

_Label = tuple[str, SpanKind]
_Row = tuple[int, int, int, int, int]  # The start, the end, the label, the track and the correlation id.


class NsysReader(Reader):
    title = "Nsight Systems"
    order = 15

    def recognises(self, path: Path, head: Head) -> bool:
        return head.start.startswith(SQLITE_MAGIC)

    def why_unreadable(self, path: Path, head: Head) -> str | None:
        if head.start.startswith(REPORT_MAGIC):
            return NOT_EXPORTED
        if next(read_chunks(path, Damage()), b"").startswith(SQLITE_MAGIC):
            return (
                "it is a compressed sqlite file; decompress it, or put it in a tar or zip archive as it was"
            )
        return None

    def processes(self, path: Path) -> Sequence[int]:
        with open_export(path) as export:
            if found := export.processes():
                return found
        raise NotATrace(NO_KERNELS)

    def read(self, path: Path, comm: CommPatterns) -> Trace:
        return self.read_process(path, self.processes(path)[0], comm)

    def read_process(self, path: Path, process: int, comm: CommPatterns) -> Trace:
        with open_export(path) as export:
            origin = TraceOrigin(self.name, host=export.host(), base_ns=export.began_ns())
            table = _Table(export, process, comm)
            trace, correlation, calls = table.build(origin)
            syncs = list(find_syncs(export, process, set(correlation[trace.of(SpanKind.HOST_WAIT)].tolist())))
        launch = link_launches(trace, correlation)
        link_syncs(trace, correlation, syncs)
        mark_blocking_copies(trace, launch)
        trace.steps = _steps(trace)
        trace.collectives = find_collectives(trace, launch, calls)
        if GRAPH in trace.names:
            trace.no_comm = WHOLE_GRAPHS
            trace.notes.append(WHOLE_GRAPHS)
        bound_by_device(trace, correlation, launch)
        return trace

    def repeats_a_trace(self, name: PurePosixPath, names: Sequence[PurePosixPath]) -> bool:
        return name.suffix in (".nsys-rep", ".qdrep") and name.with_suffix(".sqlite") in names


class _Table:
    """Gathers one process's spans from the export's tables."""

    def __init__(self, export: Export, process: int, comm: CommPatterns) -> None:
        self._export = export
        self._process = process
        self._comm = comm
        self._labels = Numbering[_Label]()
        self._tracks = Numbering[Track]()
        self._nccl_calls: list[Call] = []

    def build(self, origin: TraceOrigin) -> tuple[Trace, Ints, list[Call]]:
        """Give the table, each row's correlation id, and NCCL's calls."""
        sources = self._on_device(), self._cuda_calls(), self._ranges()
        rows = np.concatenate([np.fromiter(source, np.dtype((np.int64, 5))) for source in sources])
        timed = rows[:, 1] >= rows[:, 0]
        if not timed.any():
            raise NotATrace("none of its spans has a usable time")
        start, end, label, track, correlation = rows[timed].T.copy()
        # Times count from the session's start, unless the export was asked for Unix time.
        zero = origin.base_ns if start.max() < YEAR_2001_NS else 0
        trace = Trace(
            origin,
            start=start + zero,
            end=end + zero,
            issued=start + zero,
            kind=np.array([kind for _, kind in self._labels], dtype=np.int8)[label],
            name=label.astype(np.int32),
            track=track.astype(np.int32),
            names=[name for name, _ in self._labels],
            tracks=list(self._tracks),
        )
        if not timed.all():
            trace.notes.append(f"spans with an impossible time that were left out: {np.sum(~timed):,}")
        tables = KERNELS, GRAPHS, COPIES, FILLS
        if endless := sum(self._export.count_without_end(table, self._process) for table in tables):
            trace.notes.append(f"kernels and copies with no end that were left out: {endless:,}")
        calls = [call._replace(start=call.start + zero, end=call.end + zero) for call in self._nccl_calls]
        return trace, correlation, calls

    def _on_device(self) -> Iterator[_Row]:
        for table, detail in ((KERNELS, "demangledName"), (GRAPHS, "0"), (COPIES, "copyKind"), (FILLS, "0")):
            labels: dict[int, int] = {}
            rows = self._export.spans(table, self._process, f"deviceId, streamId, correlationId, {detail}")
            for start, end, device, stream, correlation, what in rows:
                if what not in labels:
                    labels[what] = self._labels[self._device_label(table, what)]
                track = self._tracks[stream_track(device, stream)]
                yield start, end, labels[what], track, correlation or UNKNOWN

    def _device_label(self, table: str, detail: int) -> _Label:
        if table == KERNELS:
            name = self._export.string(detail)
            kind = SpanKind.DEVICE_COMM if communicates(name) else SpanKind.KERNEL
        elif table == COPIES:
            name, kind = f"Memcpy {_DIRECTIONS.get(detail, '')}".strip(), SpanKind.DEVICE_COPY
        else:
            name, kind = (GRAPH, SpanKind.KERNEL) if table == GRAPHS else ("Memset", SpanKind.DEVICE_COPY)
        return name, SpanKind.DEVICE_COMM if any(pattern.search(name) for pattern in self._comm) else kind

    def _cuda_calls(self) -> Iterator[_Row]:
        @cache
        def label(name_id: int) -> int:
            name = _CALL_VERSION.sub("", self._export.string(name_id))
            return self._labels[name, SpanKind.HOST_WAIT if "Synchronize" in name else SpanKind.LAUNCH]

        rows = self._export.spans(CALLS, self._process, f"{THREAD}, correlationId, nameId")
        for start, end, thread, correlation, name_id in rows:
            yield start, end, label(name_id), self._thread(thread), correlation or UNKNOWN

    def _ranges(self) -> Iterator[_Row]:
        export = self._export
        payloads = Payloads(export)
        optional = ", ".join(
            export.optional(RANGES, column) for column in ("textId", "domainId", "binaryData")
        )
        rows = export.spans(RANGES, self._process, f"{THREAD}, text, {optional}", _PUSHED_OR_STARTED)
        for start, end, thread, text, text_id, domain, blob in rows:
            name, track = text or export.string(text_id), self._thread(thread)
            if NCCL_CALL.match(name):
                self._nccl_calls.append(Call(name, start, end, track, payloads.decode(domain, blob)))
            yield start, end, self._labels[_range_label(name)], track, UNKNOWN

    def _thread(self, thread: int) -> int:
        return self._tracks["CPU", f"thread {thread}"]


def _range_label(text: str) -> _Label:
    name, *details = _OPERATOR_DETAILS.split(text, maxsplit=1)
    if _STEP.match(name):
        return name, SpanKind.STEP
    if NCCL_CALL.match(name) or _COMM_CALL.match(name):
        return name, SpanKind.COMM_CALL
    return name, SpanKind.OPERATOR if details else SpanKind.OTHER


def _steps(trace: Trace) -> list[StepSpan]:
    rows = np.flatnonzero(trace.of(SpanKind.STEP) & (trace.end > trace.start))
    numbers = [int(trace.names[name].rpartition("#")[2]) for name in trace.name[rows]]
    return list(map(StepSpan, numbers, trace.start[rows].tolist(), trace.end[rows].tolist()))
