"""Finds each collective once. torch.profiler spreads what it knows of one over as many as five spans."""

from functools import cache, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from bpfkit.traces.events import Event, count
from bpfkit.traces.messages import UNNAMED, op_in, tensor_bytes
from bpfkit.traces.spans import UNKNOWN, Collective, Ints, SpanKind, Trace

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
    op = op_in(args.collective)
    elements = count(args.elements_in)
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
    """Work a message out from its tensors, which a span like `nccl:all_reduce` lists with `record_shapes`."""
    if "::" in name or ":" not in name:
        return Message(op_in(name))
    try:
        sizes = list(map(tensor_bytes, msgspec.json.decode(dims), msgspec.json.decode(types)))
    except (msgspec.DecodeError, TypeError):
        sizes = []
    return Message(op_in(name), input_size=count(sum(sizes)) if sizes and UNKNOWN not in sizes else UNKNOWN)


def find_collectives(
    trace: Trace, messages: list[Message], told: Ints, launch: Ints, usual_group: int
) -> list[Collective]:
    """Make one collective of each transfer and the calls that launched it.

    For each row of the table, `told` indexes `messages`, and `launch` is the launching row.
    """

    @cache
    def combine(*numbers: int) -> tuple[str, int, str, int, int]:
        accounts = [messages[number] for number in numbers if number != UNKNOWN]
        best = max(accounts, key=lambda account: (account.size != UNKNOWN, account.input_size != UNKNOWN))
        op = next((account.op for account in (best, *accounts) if account.op != UNNAMED), UNNAMED)
        members = best.group_size if best.group_size > 0 else usual_group
        size = best.size if best.size != UNKNOWN else _whole_size(op, best.input_size, members)
        return op, size, best.group, members, best.sequence

    rows = np.flatnonzero(trace.of(SpanKind.HOST_COMM, SpanKind.DEVICE_COMM))
    # The calls come first: they say `all_to_all` where the kernel says `SendRecv`.
    spans = np.column_stack([_calls_around(trace, launch[rows]), rows])
    accounts = np.where(spans >= 0, told[spans], UNKNOWN).tolist()
    times = np.column_stack([trace.start[rows], trace.end[rows], trace.issued[rows]]).tolist()
    found = []
    for numbers, (start, end, issued) in zip(accounts, times, strict=True):
        op, size, group, members, sequence = combine(*numbers)
        found.append(Collective(op, start, end, issued, size, group, members, sequence))
    return found


def _calls_around(trace: Trace, launches: Ints) -> Ints:
    """Find the rows of the calls that enclose each launch, innermost first and padded with UNKNOWN."""
    around = np.full((len(launches), CALLS_PER_COLLECTIVE), UNKNOWN)
    for calls in trace.by_track(trace.of(SpanKind.COMM_CALL)):
        own = (launches >= 0) & (trace.track[launches] == trace.track[calls[0]])
        when = trace.start[launches[own], np.newaxis]
        latest = np.searchsorted(trace.start[calls], when, side="right") - 1 - np.arange(CALLS_PER_COLLECTIVE)
        candidates = calls[np.maximum(latest, 0)]
        around[own] = np.where((latest >= 0) & (trace.end[candidates] >= when), candidates, UNKNOWN)
    return around


def _whole_size(op: str, input_size: int, members: int) -> int:
    if op not in ("all_gather", "gather"):
        return input_size
    return UNKNOWN if UNKNOWN in (input_size, members) else count(input_size * members)
