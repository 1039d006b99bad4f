"""Finds each send and receive: whom it names, and the gloo span or the kernel that carries it."""

from collections.abc import Iterator

import numpy as np

from bpfkit.traces.decoding.messages import POINT_TO_POINT, UNNAMED
from bpfkit.traces.readers._torch_collectives import Message
from bpfkit.traces.spans import UNKNOWN, Endpoint, Ints, Mask, Peer, Route, SpanKind, Trace, TraceOrigin

CALLS = ("c10d::send", "c10d::recv_")


def find_endpoints(
    trace: Trace, messages: list[Message], told: Ints, launch: Ints
) -> tuple[list[Endpoint], Mask]:
    """Make an endpoint of each call, and choose the rows that carry them. Those are cut to the awaited part.

    For each row of the table, `told` indexes `messages`, and `launch` is the launching row.
    """
    endpoints = []
    waits = []
    carriers = np.zeros(len(told), dtype=np.bool_)
    for calls in trace.by_track(trace.named(CALLS) & trace.of(SpanKind.COMM_CALL)):
        on_thread = trace.track == trace.track[calls[0]]
        moments = _moments_of_activity(trace, on_thread)
        for spans, row in _with_carriers(trace, calls, on_thread, launch):
            accounts = [messages[number] for number in told[spans].tolist()]
            carried = messages[told[row]]
            if carried.op not in (*POINT_TO_POINT, UNNAMED):
                continue  # Its own kernel was not recorded.
            carriers[row] = True
            on_host = trace.kind[row] == SpanKind.HOST_COMM
            # gloo opens its span after it has sent, so the message may be there before the span begins.
            start, end = int(trace.start[spans[0] if on_host else row]), int(trace.end[row])
            # gloo's span lasts until the thread has waited for it, which it began after its last other doing.
            awaited = (
                int(np.clip(moments[np.searchsorted(moments, end) - 1], start, end)) if on_host else start
            )
            waits.append((row, awaited))
            size = max(carried.input_size, *(max(one.size, one.input_size) for one in accounts))
            tag = max(accounts[0].tag, 0) if on_host else 0  # NCCL ignores tags.
            route = Route(accounts[0].op == "send", tag, _possible_peers(accounts, trace.origin))
            endpoints.append(Endpoint(route, int(trace.start[spans[0]]), size, start, awaited, end))
    for row, awaited in waits:
        trace.start[row] = awaited
    return endpoints, carriers


def _moments_of_activity(trace: Trace, on_thread: Mask) -> Ints:
    marked_waits = trace.named({name for name in trace.names if name.startswith("Wait#")})
    rows = on_thread & (trace.of(SpanKind.OPERATOR, SpanKind.COMM_CALL, SpanKind.HOST_COMM) | marked_waits)
    return np.sort(np.append(trace.start[rows], trace.end[rows]))


def _with_carriers(trace: Trace, calls: Ints, on_thread: Mask, launch: Ints) -> Iterator[tuple[Ints, int]]:
    """Give the spans of each call, outermost first, with the next transfer that its thread began.

    NCCL launches one kernel for a whole batch, after the last of its calls.
    """
    from_thread = trace.of(SpanKind.HOST_COMM) & on_thread
    from_thread |= trace.of(SpanKind.DEVICE_COMM) & (launch >= 0) & on_thread[launch]
    transfers = np.flatnonzero(from_thread)
    transfers = transfers[np.argsort(trace.issued[transfers], kind="stable")]
    following = np.searchsorted(trace.issued[transfers], trace.start[calls])
    (spans,) = trace.by_track(trace.of(SpanKind.COMM_CALL) & on_thread)
    firsts, lasts = np.searchsorted(trace.start[spans], [trace.start[calls], trace.end[calls]])
    for call, first, last, place in zip(calls, firsts, lasts, following, strict=True):
        if place < len(transfers):
            yield np.append(call, spans[first:last]), int(transfers[place])


def _possible_peers(accounts: list[Message], origin: TraceOrigin) -> frozenset[Peer]:
    """Work out whom a call may mean. gloo gives the peer's place in a group, but does not say which group."""
    group = next((account.group_name for account in accounts if account.group_name), None)
    if (rank := max(account.peer for account in accounts)) != UNKNOWN:
        return frozenset({Peer(rank, group or "")})
    place = max(account.peer_in_group for account in accounts)
    groups = origin.groups or {"": range(origin.world_size or place + 1)}
    peers = set()
    for name, ranks in groups.items():
        if group in (None, name) or not origin.groups:
            unplaced = ranks if len(ranks) == 2 else ()
            meant = unplaced if place == UNKNOWN else ranks[place : place + 1]
            peers |= {Peer(rank, name) for rank in meant if rank != origin.rank}
    return frozenset(peers)
