"""The time and bus bandwidth of transfers, apart from the time that ranks spend waiting for each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.records.run import Run
from bpfkit.traces.channels import Channel
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.matching import MatchedCollective
from bpfkit.traces.messages import POINT_TO_POINT
from bpfkit.traces.rows import CollectiveRow
from bpfkit.traces.spans import UNKNOWN, Ints

NO_SIZE = "the trace has no message sizes (torch.profiler records them with record_shapes=True)"
NO_GROUP = "the trace does not say how many ranks took part"
NO_TRAFFIC = "nothing crosses a link"
NO_PARTNER = "no other rank's trace could be matched with these, so their time includes waiting"
ONE_HOST = "its ranks share a host, so the limit does not apply"
NO_HOSTS = "the traces do not say which hosts took part"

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


class Transfers(NamedTuple):
    """A series of collectives, or one side of a series of messages. Times are on the common clock."""

    op: str
    group_size: int
    ranks: list[int]  # Those whose time `spent` sums.
    matched: bool  # Its transfer is known apart from waiting.
    size: Ints
    spent: Ints
    waited: NDArray[np.float64]  # By the average rank.
    end: Ints
    length: Ints  # From when the last member had arrived.
    bus_factor: float | None
    # The bytes that leave each host for a byte of message. It is empty within a host, and None if unknown.
    host_factors: dict[str, float] | None


def transfers_of(
    matches: list[MatchedCollective], channels: list[Channel], run: Run | None
) -> list[Transfers]:
    sides = [side for channel in channels for side in _of_messages(channel) if len(side.size)]
    return [*(_of_collectives(match, run) for match in matches), *sides]


def _of_collectives(match: MatchedCollective, run: Run | None) -> Transfers:
    start, end = match.on_common_clock()
    lengths = end - start
    length = np.clip(end.max(axis=0) - start.max(axis=0), lengths.min(axis=0), lengths.max(axis=0))
    return Transfers(
        match.op,
        match.group_size,
        ranks=[member.rank for member in match.members],
        matched=len(match.members) > 1,
        size=match.size,
        spent=lengths.sum(axis=0),
        waited=np.maximum(lengths.mean(axis=0) - length, 0),
        end=end.max(axis=0),
        length=length,
        bus_factor=bus_factor(match.runs_as, match.group_size),
        host_factors=_host_factors(match, run),
    )


def _host_factors(match: MatchedCollective, run: Run | None) -> dict[str, float] | None:
    hosts = [member.host for member in match.members]
    if run and len(hosts) < match.group_size == run.rank_count and match.op not in POINT_TO_POINT:
        hosts = [run.host_of(rank) for rank in range(match.group_size)]
    ranks_on = Counter(host for host in hosts if host)
    members = ranks_on.total()
    if members != match.group_size:
        return None
    if len(ranks_on) == 1:
        return {}
    if match.op == "all_to_all":
        return {host: here * (members - here) / members for host, here in ranks_on.items()}
    # A ring leaves each host once. But GPUs may first reduce within their host, as in NCCL's trees.
    by_hosts = match.runs_as == "all_reduce" and any(member.moves_on_gpu for member in match.members)
    factor = bus_factor(match.runs_as, len(ranks_on) if by_hosts else members)
    return dict.fromkeys(ranks_on, factor) if factor else None


def _of_messages(channel: Channel) -> Iterator[Transfers]:
    source, target = channel.sender.host, channel.receiver.host
    host_factors = ({} if source == target else {source: 1.0}) if source and target else None
    owners = channel.sender, channel.receiver
    timed = channel.arrival_is_known() & channel.clocks_known
    for op, owner, side in zip(("send", "recv"), owners, channel.on_common_clock(), strict=True):
        ready, arrived = channel.transfers() if channel.clocks_known else (side.start, side.end)
        waited = np.maximum(np.minimum(ready, side.end) - side.awaited, 0).astype(np.float64)
        for matched, chosen in ((True, timed), (False, ~timed)):
            yield Transfers(
                op,
                group_size=2,
                ranks=[owner.rank],
                matched=matched,
                size=channel.size[chosen],
                spent=(side.end - side.awaited)[chosen],
                waited=waited[chosen],
                end=arrived[chosen],
                length=(arrived - ready)[chosen],
                bus_factor=1.0,
                host_factors=host_factors,
            )


def collective_rows(transfers: list[Transfers], limit_bps: float | None) -> list[CollectiveRow]:
    alike = defaultdict(list)
    for one in transfers:
        # Under a limit, groups that differ in their hosts differ in their speed.
        busiest = (
            max(one.host_factors.values(), default=0) if limit_bps and one.host_factors is not None else None
        )
        alike[one.op, one.group_size, one.bus_factor, busiest].append(one)
    rows = [
        row for (*_, busiest), series in alike.items() for row in _rows_by_size(series, busiest, limit_bps)
    ]
    return sorted(rows, key=lambda row: -row.total_us)


def _rows_by_size(
    series: list[Transfers], host_factor: float | None, limit_bps: float | None
) -> Iterator[CollectiveRow]:
    ranks = len({rank for one in series for rank in one.ranks})
    size = np.concatenate([one.size for one in series])
    members = np.concatenate([np.full(len(one.size), len(one.ranks)) for one in series])
    has_partner = np.concatenate([np.full(len(one.size), one.matched) for one in series])
    spent = np.concatenate([one.spent for one in series])
    waited = np.concatenate([one.waited for one in series])
    transfer = np.concatenate([one.length for one in series])
    op, group_size, factor = series[0].op, series[0].group_size, series[0].bus_factor
    order = np.argsort(size, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(size[order])) + 1):
        matched = alike[has_partner[alike]]
        size_bytes = int(size[alike[0]])
        transfer_ns = float(np.median(transfer[matched if len(matched) else alike]))
        unavailable = {} if len(matched) else {"wait_us": NO_PARTNER}
        bus_bps = limit_pct = None
        if size_bytes == UNKNOWN and op != "barrier":
            unavailable |= {"size_bytes": NO_SIZE, "bus_bps": NO_SIZE}
        elif factor and size_bytes > 0 and transfer_ns:
            message_bps = 8e9 * size_bytes / transfer_ns
            bus_bps = round(message_bps * factor)
            if limit_bps and host_factor:
                limit_pct = round(100 * message_bps * host_factor / limit_bps, 1)
            elif limit_bps:
                unavailable["limit_pct"] = NO_HOSTS if host_factor is None else ONE_HOST
        else:
            unavailable["bus_bps"] = NO_GROUP if group_size == UNKNOWN else NO_TRAFFIC
        yield CollectiveRow(
            op=op,
            size_bytes=None if size_bytes == UNKNOWN else size_bytes,
            group_size=None if group_size == UNKNOWN else group_size,
            calls=round(int(members[alike].sum()) / ranks, 2),
            total_us=round(int(spent[alike].sum()) / ranks) / 1e3,
            transfer_us=round(transfer_ns) / 1e3,
            wait_us=round(float(waited[matched].mean())) / 1e3 if len(matched) else None,
            bus_bps=bus_bps,
            limit_pct=limit_pct,
            unavailable=unavailable,
        )


def overall_bus_bps(transfers: list[Transfers]) -> float | None:
    """Divide one rank's traffic by the time that any was moving, as collectives at once share a link."""
    counted = _counted(transfers)
    rank = min((one.ranks[0] for one in counted), default=None)
    return _rate((one, one.bus_factor or 0) for one in counted if one.ranks[0] == rank)


def busiest_link_bps(transfers: list[Transfers]) -> float | None:
    """Find the highest rate at which a host sends to others, while it does. All its ranks share its limit."""
    by_host = defaultdict(list)
    for one in _counted(transfers):
        for host, factor in (one.host_factors or {}).items():
            by_host[host].append((one, factor))
    return max(filter(None, map(_rate, by_host.values())), default=None)


def _counted(transfers: list[Transfers]) -> list[Transfers]:
    """Choose what has a size, each message once, and if possible only what is known apart from waiting."""
    sized = [one for one in transfers if one.bus_factor and (one.size > 0).any()]
    return [one for one in sized if one.matched and one.op != "recv"] or sized


def _rate(weighted: Iterable[tuple[Transfers, float]]) -> float | None:
    bits = 0.0
    spans = [np.empty((2, 0), dtype=np.int64)]
    for one, factor in weighted:
        sized = one.size > 0
        bits += 8 * factor * float(one.size[sized].sum())
        spans.append(np.stack([one.end - one.length, one.end])[:, sized])
    moving = Blocks.covering(*np.concatenate(spans, axis=1)).length
    return round(1e9 * bits / moving) if moving else None
