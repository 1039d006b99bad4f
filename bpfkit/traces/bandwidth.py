"""The time and bus bandwidth of collectives, apart from the time that ranks spend waiting for each other."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.intervals import Blocks
from bpfkit.traces.matching import MatchedCollective
from bpfkit.traces.rows import CollectiveRow
from bpfkit.traces.spans import UNKNOWN, Ints

NO_SIZE = "the trace has no message sizes (torch.profiler records them with record_shapes=True)"
NO_GROUP = "the trace does not say how many ranks took part"
NO_TRAFFIC = "nothing crosses a link"
NO_PARTNER = "no other rank's trace has these collectives, so their time includes waiting"

_WHOLE_ON_EACH_LINK = ("broadcast", "reduce", "send", "recv", "send_recv")
# How many times each member passes on the shares of all the others.
_ROUNDS_OF_SHARES = {
    "all_reduce": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
}


def bus_factor(op: str, members: int) -> float | None:
    """Give the bytes that each link carries for a byte of message, as nccl-tests defines it."""
    if op in _WHOLE_ON_EACH_LINK:
        return 1.0
    if members < 1 or op not in _ROUNDS_OF_SHARES:
        return None
    return _ROUNDS_OF_SHARES[op] * (members - 1) / members


def _transfers(match: MatchedCollective) -> tuple[Ints, Ints]:
    """Find when each collective ended, and how long it took once the last member had arrived."""
    start, end = match.on_common_clock()
    lengths = end - start
    together = end.max(axis=0) - start.max(axis=0)
    return end.max(axis=0), np.clip(together, lengths.min(axis=0), lengths.max(axis=0))


def collective_rows(matches: list[MatchedCollective], limit_bps: float | None) -> list[CollectiveRow]:
    by_op = defaultdict(list)
    for match in matches:
        by_op[match.op, match.group_size].append(match)
    rows = [row for alike in by_op.values() for row in _rows_by_size(alike, limit_bps)]
    return sorted(rows, key=lambda row: -row.total_us)


def _rows_by_size(matches: list[MatchedCollective], limit_bps: float | None) -> Iterator[CollectiveRow]:
    ranks = len({member.rank for match in matches for member in match.members})
    size = np.concatenate([match.size for match in matches])
    members = np.concatenate([np.full(len(match.size), len(match.members)) for match in matches])
    spent = np.concatenate([(match.end - match.start).sum(axis=0) for match in matches])
    transfer = np.concatenate([_transfers(match)[1] for match in matches])
    op, group_size = matches[0].op, matches[0].group_size
    factor = bus_factor(op, group_size)
    order = np.argsort(size, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(size[order])) + 1):
        matched = alike[members[alike] > 1]
        size_bytes = int(size[alike[0]])
        transfer_ns = float(np.median(transfer[matched if len(matched) else alike]))
        unavailable = {} if len(matched) else {"wait_us": NO_PARTNER}
        bus_bps = None
        if size_bytes == UNKNOWN and op != "barrier":
            unavailable |= {"size_bytes": NO_SIZE, "bus_bps": NO_SIZE}
        elif factor and size_bytes > 0 and transfer_ns:
            bus_bps = round(8e9 * size_bytes * factor / transfer_ns)
        else:
            unavailable["bus_bps"] = NO_GROUP if group_size == UNKNOWN else NO_TRAFFIC
        yield CollectiveRow(
            op=op,
            size_bytes=None if size_bytes == UNKNOWN else size_bytes,
            group_size=None if group_size == UNKNOWN else group_size,
            calls=round(int(members[alike].sum()) / ranks, 2),
            total_us=round(int(spent[alike].sum()) / ranks) / 1e3,
            transfer_us=round(transfer_ns) / 1e3,
            wait_us=_mean_wait(spent[matched] / members[matched] - transfer[matched]),
            bus_bps=bus_bps,
            limit_pct=round(100 * bus_bps / limit_bps, 1) if bus_bps and limit_bps else None,
            unavailable=unavailable,
        )


def _mean_wait(waits: NDArray[np.float64]) -> float | None:
    return round(float(np.maximum(waits, 0).mean())) / 1e3 if len(waits) else None


def overall_bus_bps(matches: list[MatchedCollective]) -> float | None:
    """Divide one rank's traffic by the time that any was moving, as collectives at once share a link."""
    sized = [m for m in matches if bus_factor(m.op, m.group_size) and (m.size > 0).any()]
    sized = [match for match in sized if len(match.members) > 1] or sized
    if not sized:
        return None
    rank = min(match.members[0].rank for match in sized)
    bits = 0.0
    starts, ends = [], []
    for match in (match for match in sized if match.members[0].rank == rank):
        end, length = (column[match.size > 0] for column in _transfers(match))
        bits += 8 * float(np.maximum(match.size, 0).sum()) * (bus_factor(match.op, match.group_size) or 0)
        starts.append(end - length)
        ends.append(end)
    moving = Blocks.covering(np.concatenate(starts), np.concatenate(ends)).length
    return round(1e9 * bits / moving) if moving else None
