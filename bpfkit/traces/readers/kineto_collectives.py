"""Finds each collective once. torch.profiler spreads what it knows of one over as many as five spans."""

from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from bpfkit.traces.readers.events import Event, count
from bpfkit.traces.readers.messages import UNNAMED, op_in, tensor_bytes
from bpfkit.traces.table import UNKNOWN, Collective, Ints, Kind, Trace

CALLS_PER_COLLECTIVE = 3


class Message(NamedTuple):
    """What one span says. `size` is the whole message, and `input_size` is what this rank put in."""

    op: str
    size: int = UNKNOWN
    input_size: int = UNKNOWN
    group: str = ""
    group_size: int = UNKNOWN
    sequence: int = UNKNOWN


def describe(event: Event) -> Message:
    args = event.args
    if not isinstance(args.collective, str):
        return _from_shapes(event.name, bytes(args.input_dims), bytes(args.input_types))
    op, elements = op_in(args.collective), count(args.elements_in)
    if op != "all_to_all":
        elements = max(elements, count(args.elements_out))
    return Message(
        op,
        size=tensor_bytes([elements], args.dtype),
        group="" if args.group is None else f"{args.group} {args.group_ranks}",
        group_size=count(args.group_size),
        sequence=count(args.sequence),
    )


@lru_cache(maxsize=4096)
def _from_shapes(name: str, dims: bytes, types: bytes) -> Message:
    """With `record_shapes`, the backend's own span (`nccl:all_reduce`) lists its tensors."""
    if "::" in name or ":" not in name:
        return Message(op_in(name))
    try:
        sizes = list(map(tensor_bytes, msgspec.json.decode(dims), msgspec.json.decode(types)))
    except (msgspec.DecodeError, TypeError):
        sizes = []
    return Message(op_in(name), input_size=count(sum(sizes)) if sizes and UNKNOWN not in sizes else UNKNOWN)


def find_collectives(
    trace: Trace, messages: dict[int, Message], launch: Ints, usual_group: int
) -> list[Collective]:
    """`messages` has every row that is about communication; `launch` is each row's launching row."""
    calls = {
        int(trace.track[rows[0]]): (trace.start[rows].tolist(), trace.end[rows].tolist(), rows.tolist())
        for rows in trace.by_track(trace.of(Kind.COMM_CALL))
    }
    rows = np.flatnonzero(trace.of(Kind.HOST_COMM, Kind.DEVICE_COMM))
    threads = np.where(launch[rows] >= 0, trace.track[launch[rows]], UNKNOWN)
    columns = np.stack([rows, threads, trace.start[rows], trace.end[rows], trace.issued[rows]], axis=1)
    found = []
    for row, thread, start, end, issued in columns.tolist():
        starts, ends, call_rows = calls.get(thread, ([], [], []))
        begun = bisect_right(starts, issued)
        around = range(begun - 1, max(0, begun - CALLS_PER_COLLECTIVE) - 1, -1)
        # The calls come first: they say `all_to_all` where the kernel says `SendRecv`.
        accounts = [*(messages[call_rows[index]] for index in around if ends[index] >= issued), messages[row]]
        told = max(accounts, key=lambda account: (account.size != UNKNOWN, account.input_size != UNKNOWN))
        op = next((account.op for account in (told, *accounts) if account.op != UNNAMED), UNNAMED)
        members = told.group_size if told.group_size > 0 else usual_group
        size = told.size if told.size != UNKNOWN else _whole_size(op, told.input_size, members)
        found.append(Collective(op, start, end, issued, size, told.group, members, told.sequence))
    return found


def _whole_size(op: str, input_size: int, members: int) -> int:
    if op not in ("all_gather", "gather"):
        return input_size
    return UNKNOWN if UNKNOWN in (input_size, members) else count(input_size * members)
