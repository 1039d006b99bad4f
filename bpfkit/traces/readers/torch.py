"""torch.profiler's JSON, from 2021 to now, for CUDA, ROCm and CPU."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bpfkit.traces.decoding.device_steps import (
    SyncRecord,
    bound_by_device,
    link_launches,
    link_syncs,
    mark_blocking_copies,
)
from bpfkit.traces.decoding.events import ChromeEvent, Event, TableBuilder, count
from bpfkit.traces.decoding.kernel_names import communicates
from bpfkit.traces.decoding.stream import EventStream
from bpfkit.traces.readers import CommPatterns, Head
from bpfkit.traces.readers._chrome import ChromeReader
from bpfkit.traces.readers._torch_collectives import Message, describe, find_collectives
from bpfkit.traces.readers._torch_endpoints import find_endpoints
from bpfkit.traces.spans import (
    UNKNOWN,
    Numbering,
    SpanKind,
    StepSpan,
    Trace,
    TraceOrigin,
)

OPERATORS = {"cpu_op", "operator", ""}
COPIES = {"gpu_memcpy", "gpu_memset", "memcpy", "memset"}
KNOWN = {"cpu_op", "operator", "user_annotation", "python_function", "cuda_runtime", "kernel", *COPIES}
SYNCS = {"Stream Wait Event", "Event Sync", "Stream Sync"}
STUB_STEP_SHARE = 0.1
OVERRUN_NS = 50_000
NO_TRANSFERS = "collectives were called but their kernels were not recorded; profile the GPU too"

_STEP = re.compile(r"ProfilerStep#(\d{1,15})$")
_COMM_CALL = re.compile(r"(nccl|xccl|hccl):|_?c10d(_functional)?::|record_param_comms")
_COMM_SCOPE = re.compile(r"FSDP::|FullyShardedDataParallel\.")
_HOST_COMM = re.compile(r"(gloo|mpi|ucc):\w")


class TorchReader(ChromeReader):
    title = "torch.profiler"
    order = 10

    def recognises(self, path: Path, head: Head) -> bool:
        if not head.events:
            return False
        return head.has_field("schemaVersion") or any(
            event.cat.lower() in KNOWN or event.pid == "CPU functions" for event in head.events
        )

    def read_events(self, stream: EventStream[Event], comm: CommPatterns) -> Trace:
        builder = TableBuilder()
        classify = partial(_classify, comm)
        messages = Numbering[Message]()
        told = []  # For each span, the number of its message.
        syncs = []
        for piece in stream:
            spans = [event for event in piece if event.ph == "X"]
            kinds = builder.add(spans, classify)
            may_sync = np.flatnonzero((kinds == SpanKind.DEVICE_WAIT) | (kinds == SpanKind.OTHER)).tolist()
            syncs += [_sync(spans[row]) for row in may_sync if spans[row].name in SYNCS]
            about_comm = (
                (kinds == SpanKind.COMM_CALL)
                | (kinds == SpanKind.HOST_COMM)
                | (kinds == SpanKind.DEVICE_COMM)
            )
            told.append(np.full(len(spans), UNKNOWN))
            told[-1][about_comm] = [
                messages[describe(spans[row])] for row in np.flatnonzero(about_comm).tolist()
            ]
        origin = _origin(self.name, stream)
        trace, correlation, places = builder.finish(origin)
        launch = link_launches(trace, correlation)
        link_syncs(trace, correlation, syncs)
        mark_blocking_copies(trace, launch)
        trace.steps = _steps(trace)
        usual_group = _size_of_every_group(stream, origin)
        accounts = list(messages), np.concatenate(told)[places]
        trace.endpoints, carriers = find_endpoints(trace, *accounts, launch)
        transfers = trace.of(SpanKind.HOST_COMM, SpanKind.DEVICE_COMM) & ~carriers
        trace.collectives = find_collectives(trace, transfers, *accounts, launch, usual_group)
        trace.no_comm = _why_comm_is_unknown(trace)
        _note_overruns(trace)
        bound_by_device(trace, correlation, launch)
        return trace

    def is_python_call(self, event: ChromeEvent) -> bool:
        return event.cat == "python_function"


def _classify(comm: CommPatterns, event: Event) -> SpanKind:
    category, name = event.cat.lower(), event.name
    chosen = any(pattern.search(name) for pattern in comm)
    if category in ("gpu_user_annotation", "python_function", "trace", "overhead"):
        return SpanKind.OTHER
    if category.endswith(("runtime", "driver")):
        return SpanKind.HOST_WAIT if "Synchronize" in name else SpanKind.LAUNCH
    if category == "cuda_sync" and count(event.args.stream) == UNKNOWN:
        return SpanKind.OTHER  # The host waits, and no stream does.
    on_a_stream = category != "cpu_op" and count(event.args.stream) != UNKNOWN  # Triton's operators name one.
    if category in ("kernel", "cuda_sync", *COPIES) or on_a_stream:
        return SpanKind.DEVICE_COMM if chosen else _device_kind(category, name)
    if _STEP.match(name):
        return SpanKind.STEP
    if _COMM_CALL.match(name):
        return SpanKind.COMM_CALL
    if chosen or _HOST_COMM.match(name):
        return SpanKind.HOST_COMM
    if _COMM_SCOPE.match(name):
        return SpanKind.COMM_SCOPE
    return SpanKind.OPERATOR if category in OPERATORS else SpanKind.OTHER


def _device_kind(category: str, name: str) -> SpanKind:
    if communicates(name):
        return SpanKind.DEVICE_COMM
    if category in COPIES or name.startswith(("Memset", "dma")) or "Memcpy" in name:
        return SpanKind.DEVICE_COPY
    return SpanKind.DEVICE_WAIT if category == "cuda_sync" or name.endswith(" Sync") else SpanKind.KERNEL


def _sync(event: Event) -> SyncRecord:
    args, own = event.args, (event.pid, event.tid)
    if event.name == "Stream Sync":
        return SyncRecord(args.correlation, None, own, args.correlation)
    waiter = own if event.name == "Stream Wait Event" else None
    return SyncRecord(
        args.correlation, waiter, (event.pid, count(args.wait_on_stream)), count(args.event_record)
    )


def _origin(format_name: str, stream: EventStream[Event]) -> TraceOrigin:
    info = stream.field("distributedInfo")
    if not isinstance(info, dict):
        info = {}
    rank = count(info.get("rank"))
    world_size = count(info.get("world_size"))
    host = stream.field("host_name")
    base = stream.field("baseTimeNanoseconds")
    threads, tcp_wmem_max = stream.field("group_of_thread"), count(stream.field("tcp_wmem_max"))
    return TraceOrigin(
        format_name,
        rank=rank if rank >= 0 else None,
        world_size=world_size if world_size > 0 else None,
        host=host if isinstance(host, str) and host.isprintable() else None,
        base_ns=base if isinstance(base, int) and 0 <= base < 4 * 10**18 else 0,
        groups=_groups(stream, world_size),
        group_of_thread={tid: str(name) for tid, name in threads.items()}
        if isinstance(threads, dict)
        else {},
        tcp_wmem_max=tcp_wmem_max if tcp_wmem_max > 0 else None,
    )


def _groups(stream: EventStream[Event], world_size: int) -> dict[str, Sequence[int]]:
    """Read the ranks of each group. Some versions list none for a group that spans the job."""
    listed = stream.field("pg_config")
    return {
        str(group.get("pg_name")): list(map(count, group["ranks"])) or range(world_size)
        for group in (listed if isinstance(listed, list) else [])
        if isinstance(group, dict) and isinstance(group.get("ranks"), list)
    }


def _size_of_every_group(stream: EventStream[Event], origin: TraceOrigin) -> int:
    """Find the group size to assume for a collective that states none: known only if all groups share it."""
    groups = stream.field("pg_config")
    if not isinstance(groups, list):
        groups = []
    sizes = {count(group.get("pg_size")) for group in groups if isinstance(group, dict)} - {UNKNOWN}
    return origin.world_size if origin.world_size and sizes <= {origin.world_size} else UNKNOWN


def _steps(trace: Trace) -> list[StepSpan]:
    rows = np.flatnonzero(trace.of(SpanKind.STEP) & (trace.end > trace.start))
    steps = [
        StepSpan(
            int(trace.names[trace.name[row]].rpartition("#")[2]), int(trace.start[row]), int(trace.end[row])
        )
        for row in rows[np.argsort(trace.start[rows])]
    ]
    if len(steps) > 1:
        # The last `profiler.step()` opens one more step, which leaving the profiler closes at once.
        last = steps[-1]
        usual = np.median([step.end - step.start for step in steps[:-1]])
        worked = np.any(trace.of(SpanKind.OPERATOR, SpanKind.COMM_CALL) & (trace.start >= last.start))
        if not worked and last.end - last.start < STUB_STEP_SHARE * usual:
            steps.pop()
            trace.notes.append(f"step {last.number} is only the profiler stopping, and is not counted")
    return steps


def _why_comm_is_unknown(trace: Trace) -> str | None:
    called = any(name.startswith("nccl:") for name in trace.names)
    recorded = trace.collectives or trace.endpoints
    return NO_TRANSFERS if called and not recorded and trace.origin.world_size != 1 else None


def _note_overruns(trace: Trace) -> None:
    streams = trace.by_track(trace.of(SpanKind.KERNEL))
    if overruns := sum(np.sum(trace.end[rows[:-1]] - trace.start[rows[1:]] > OVERRUN_NS) for rows in streams):
        trace.notes.append(f"kernels that overrun the next on their stream, so may be too long: {overruns:,}")
