"""Ties NCCL's kernels to the NVTX ranges of its calls, whose payloads hold the sizes."""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpfkit.traces.decoding.events import count
from bpfkit.traces.decoding.messages import UNNAMED, op_in
from bpfkit.traces.readers._nsys_export import Export
from bpfkit.traces.spans import UNKNOWN, Collective, Ints, SpanKind, Trace

NCCL_CALL = re.compile(r"nccl[A-Z]\w*$")
NO_SIZES = (
    "it has no message sizes, which need a recent NCCL, `--trace=cuda,nvtx` "
    "and `nsys export --include-blobs=true`"
)
# NCCL states one rank's share of these, where nccl-tests counts the shares of all.
SIZED_BY_SHARE = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")

_HEADER = struct.Struct("<8xQQ8x")  # The schema's id, and the payload's length.
_BYTES_OF_TYPE = {5: 4, 18: 8, 22: 8}  # int, uint64_t and size_t
_COMMUNICATOR, _SIZE, _MEMBERS = "NCCL communicator ID", "Message size [bytes]", "No. of ranks"


class Call(NamedTuple):
    """One of NCCL's ranges."""

    name: str
    start: int
    end: int
    track: int
    fields: dict[str, int]

    @property
    def group(self) -> str:
        """The communicator's hash, which is the same on all its ranks."""
        return f"{self.fields[_COMMUNICATOR]:x}" if self.fields.get(_COMMUNICATOR) else ""

    @property
    def size(self) -> int:
        return count(self.fields.get(_SIZE))


class Payloads:
    """Decodes the blobs of ranges, by the layouts that the export lists."""

    def __init__(self, export: Export) -> None:
        schemas = export.select("NVTX_PAYLOAD_SCHEMAS", "domainId, schemaId, payloadSize")
        self._lengths = {(domain, schema): length for domain, schema, length in schemas}
        self._fields = defaultdict[tuple[int, int], dict[str, slice]](dict)
        entries = export.select("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId, schemaId, name, type, offset")
        for domain, schema, name, type_, offset in entries:
            if type_ in _BYTES_OF_TYPE:
                first = _HEADER.size + (offset or 0)
                self._fields[domain, schema][name] = slice(first, first + _BYTES_OF_TYPE[type_])

    def decode(self, domain: int, blob: object) -> dict[str, int]:
        """Give a payload's whole numbers by name, or none if it is not as long as its layout says."""
        if not isinstance(blob, bytes) or len(blob) < _HEADER.size:
            return {}
        schema, length = _HEADER.unpack_from(blob)
        if length != self._lengths.get((domain, schema)) or len(blob) < _HEADER.size + length:
            return {}
        return {name: int.from_bytes(blob[at], "little") for name, at in self._fields[domain, schema].items()}


class _Batch(NamedTuple):
    """Calls whose kernels are launched together, within one range."""

    within: Call
    calls: list[Call]


def find_collectives(trace: Trace, launch: Ints, calls: list[Call]) -> list[Collective]:
    """Make a collective of each communication kernel. `calls` are in order of start."""
    members = {
        call.group: call.fields[_MEMBERS] for call in calls if call.group and call.fields.get(_MEMBERS)
    }
    batches = sorted(_batches(calls), key=lambda batch: (batch.within.track, batch.within.start))
    openings = [(batch.within.track, batch.within.start) for batch in batches]
    kernels = defaultdict(list)
    for row in np.flatnonzero(trace.of(SpanKind.DEVICE_COMM)).tolist():
        place = UNKNOWN
        if launch[row] != UNKNOWN:
            track, issued = int(trace.track[launch[row]]), int(trace.issued[row])
            latest = bisect_right(openings, (track, issued)) - 1
            if latest >= 0 and openings[latest][0] == track and issued <= batches[latest].within.end:
                place = latest
        kernels[place].append(row)
    found = []
    for place, rows in kernels.items():
        asked = [] if place == UNKNOWN else batches[place].calls
        op, group, size = _describe(asked)
        for row in rows:
            one = Collective(
                op_in(trace.names[trace.name[row]]) if op == UNNAMED else op,
                int(trace.start[row]),
                int(trace.end[row]),
                int(trace.issued[row]),
                group=group,
                group_size=members.get(group, UNKNOWN),
            )
            # Nothing says how several kernels share out their calls' bytes.
            found.append(_with_size(one, size) if len(rows) == 1 else one)
    if found and not any(_SIZE in call.fields for call in calls):
        trace.notes.append(NO_SIZES)
    return sorted(found, key=lambda one: one.start)


def _batches(calls: list[Call]) -> Iterator[_Batch]:
    """Gather each thread's calls. Those of a group are launched by its outermost ncclGroupEnd."""
    depth = defaultdict[int, int](int)
    waiting = defaultdict[int, list[Call]](list)
    for call in calls:
        if call.name == "ncclGroupStart":
            depth[call.track] += 1
        elif call.name == "ncclGroupEnd":
            depth[call.track] = max(depth[call.track] - 1, 0)
            if not depth[call.track]:
                yield _Batch(call, waiting.pop(call.track, []))
        elif op_in(call.name) != UNNAMED:
            if depth[call.track]:
                waiting[call.track].append(call)
            else:
                yield _Batch(call, [call])


def _describe(calls: list[Call]) -> tuple[str, str, int]:
    """Give the operation, the group and the stated bytes of a batch, each only if its calls agree."""
    ops = sorted(op_in(call.name) for call in calls)
    groups = {call.group for call in calls}
    sizes = [call.size for call in calls]
    op = ops[0] if len(set(ops)) == 1 else UNNAMED
    if len(groups) != 1:
        return op, "", UNKNOWN
    if UNKNOWN in sizes:
        return op, groups.pop(), UNKNOWN
    if ops == ["recv", "send"]:  # An exchange, whose directions do not share a link.
        return op, groups.pop(), max(sizes)
    on_several_links = op in ("send", "recv") and len(calls) > 1
    return op, groups.pop(), UNKNOWN if op == UNNAMED or on_several_links else sum(sizes)


def _with_size(one: Collective, stated: int) -> Collective:
    if one.op not in SIZED_BY_SHARE:
        return one._replace(size=stated)
    if UNKNOWN in (stated, one.group_size):
        return one._replace(share=stated)
    return one._replace(size=count(stated * one.group_size))
