"""Finds each collective once. torch.profiler spreads what it knows of one over as many as five spans."""

import math
import re
from collections import defaultdict, deque
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from bpfkit.traces.decoding.events import Event, count
from bpfkit.traces.decoding.messages import UNNAMED, op_in, tensor_bytes
from bpfkit.traces.spans import UNKNOWN, Collective, Ints, Mask, SpanKind, Trace

CALLS_PER_COLLECTIVE = 3

_PEER_IN_NAME = re.compile(r"\w+:(?:send|recv) \d+(?:->|<-)(\d+)$")


class Message(NamedTuple):
    """What one span says. `size` is the whole message, and `input_size` is what this rank put in."""

    op: str
    size: int = UNKNOWN
    input_size: int = UNKNOWN
    group: str = ""
    group_size: int = UNKNOWN
    sequence: int = UNKNOWN
    elements: tuple[int, ...] = ()  # Of each tensor that a reduction takes in.
    # Of a send or a receive
    group_name: str = ""
    peer: int = UNKNOWN
    peer_in_group: int = UNKNOWN
    tag: int = UNKNOWN


def describe(event: Event) -> Message:
    args = event.args
    if event.name in ("c10d::send", "c10d::recv_"):
        return _from_scalars(event.name, bytes(args.scalars))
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
        group_name="" if args.group is None else str(args.group),
        peer=count(args.destination if op == "send" else args.source),
    )


@lru_cache(maxsize=4096)
def _from_scalars(name: str, scalars: bytes) -> Message:
    """Read the arguments of a send or a receive, which are its tensors, its group, its peer and its tag."""
    match _decoded(scalars):
        case [_, _, peer, tag]:
            return Message(op_in(name), peer_in_group=count(peer), tag=count(tag))
    return Message(op_in(name))


def _decoded(raw: bytes) -> list[object]:
    try:
        return msgspec.json.decode(raw, type=list[object])
    except msgspec.DecodeError:
        return []


@lru_cache(maxsize=4096)
def _from_shapes(name: str, dims: bytes, types: bytes) -> Message:
    """Work a message out from its tensors, which a span like `nccl:all_reduce` lists with `record_shapes`."""
    op, shapes = op_in(name), _decoded(dims)
    if name.startswith("c10d::"):
        inputs = {"all_reduce": shapes[:1], "reduce_scatter": shapes[1:2]}.get(op, [])
        return Message(op, elements=_elements(inputs))
    if "::" in name or ":" not in name:
        return Message(op)
    sizes = list(map(tensor_bytes, shapes, _decoded(types)))
    named = _PEER_IN_NAME.match(name)
    return Message(
        op,
        input_size=count(sum(sizes)) if sizes and UNKNOWN not in sizes else UNKNOWN,
        elements=_elements(shapes) if name == "gloo:all_reduce" else (),
        peer_in_group=count(named[1]) if named else UNKNOWN,
    )


def _elements(arguments: list[object]) -> tuple[int, ...]:
    """Count the elements of each tensor among some arguments. Each is a shape, or a list of shapes."""
    counts = []
    for argument in (argument for argument in arguments if isinstance(argument, list)):
        shapes = [shape for shape in argument if isinstance(shape, list)] or [argument]
        counts += [math.prod(map(count, shape)) for shape in shapes]
    return tuple(counts)


def find_collectives(
    trace: Trace, transfers: Mask, messages: list[Message], told: Ints, launch: Ints, usual_group: int
) -> list[Collective]:
    """Make one collective of each transfer and the calls that launched it.

    For each row of the table, `told` indexes `messages`, and `launch` is the launching row.
    """

    @cache
    def combine(track: int, *numbers: int) -> tuple[str, int, str, int, int]:
        accounts = [messages[number] for number in numbers if number != UNKNOWN]
        best = max(accounts, key=lambda account: (account.size != UNKNOWN, account.input_size != UNKNOWN))
        op = next((account.op for account in (best, *accounts) if account.op != UNNAMED), UNNAMED)
        group, members = best.group, best.group_size if best.group_size > 0 else usual_group
        if (name := trace.origin.group_of_thread.get(str(trace.tracks[track][1]))) in trace.origin.groups:
            group, members = name, len(trace.origin.groups[name])
        size = best.size if best.size != UNKNOWN else _whole_size(op, best.input_size, members)
        return op, size, group, members, best.sequence

    rows = np.flatnonzero(transfers)
    # The calls come first: they say `all_to_all` where the kernel says `SendRecv`.
    spans = np.column_stack([_calls_around(trace, launch[rows]), rows])
    accounts = np.where(spans >= 0, told[spans], UNKNOWN).tolist()
    times = np.column_stack([trace.start[rows], trace.end[rows], trace.issued[rows]]).tolist()
    found = []
    scattering = _all_reduces_that_scatter(trace, messages, told)
    for row, numbers, (start, end, issued) in zip(rows.tolist(), accounts, times, strict=True):
        op, size, group, members, sequence = combine(int(trace.track[row]), *numbers)
        one = Collective(op, start, end, issued, size, group, members, sequence)
        found.append(one._replace(op="reduce_scatter", runs_as=op) if row in scattering else one)
    return found


def _all_reduces_that_scatter(trace: Trace, messages: list[Message], told: Ints) -> set[int]:
    """Find the rows in which gloo serves a reduce-scatter. Only order and size tie its threads to a call."""
    if not any(message.op == "reduce_scatter" and message.elements for message in messages):
        return set()
    rows = np.flatnonzero(trace.of(SpanKind.COMM_CALL, SpanKind.HOST_COMM))
    asked = defaultdict[int, deque[str]](deque)
    found = set()
    for row in rows[np.argsort(trace.start[rows], kind="stable")].tolist():
        message = messages[told[row]]
        for elements in message.elements:
            if trace.kind[row] == SpanKind.COMM_CALL:
                asked[elements].append(message.op)
            elif asked[elements] and asked[elements].popleft() != message.op:
                found.add(row)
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
