"""The time and bus bandwidth of transfers, apart from the time that ranks spend waiting for each other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.records.run import Run
from bpfkit.traces.all_ranks.algorithms import (
    Range,
    Shape,
    bus_factor,
    bytes_of_the_busiest_host,
    bytes_out_of_a_host,
)
from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.all_ranks.rows import CollectiveRow
from bpfkit.traces.decoding.messages import POINT_TO_POINT
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.spans import UNKNOWN, Ints

NO_SIZE = "the trace has no message sizes (torch.profiler records them with record_shapes=True)"
NO_GROUP = "the trace does not say how many ranks took part"
NO_TRAFFIC = "nothing crosses a link"
NO_PARTNER = "no other rank's trace could be matched with these, so their time includes waiting"
ONE_HOST = "its ranks share a host, so the limit does not apply"
NO_HOSTS = "the traces do not say which hosts took part"
RING_OR_TREE = "it is a range, as the traces do not say whether NCCL used a ring or a tree"

_NARROW = 1.03  # A range whose ends are within 3% is given as one figure.


class Transfers(NamedTuple):
    """A series of collectives, or one side of a series of messages. Times are on the common clock."""

    op: str
    group_size: int
    ranks: list[int]  # Those whose time `spent` sums.
    matched: bool  # Its transfer is known apart from waiting.
    step: Ints
    size: Ints
    spent: Ints
    waited: NDArray[np.float64]  # By the average rank.
    end: Ints
    length: Ints  # From when the last member had arrived.
    bus_factor: float | None
    shape: Shape | None  # For one byte of message. None if the traces do not say which hosts took part.
    links: tuple[str, ...]  # The hosts that it leaves.


def transfers_of(
    matches: list[MatchedCollective], channels: list[Channel], run: Run | None
) -> list[Transfers]:
    sides = [side for channel in channels for side in _of_messages(channel) if len(side.size)]
    return [*(_of_collectives(match, run) for match in matches), *sides]


def _of_collectives(match: MatchedCollective, run: Run | None) -> Transfers:
    start, end = match.on_common_clock()
    lengths = end - start
    length = np.clip(end.max(axis=0) - start.max(axis=0), lengths.min(axis=0), lengths.max(axis=0))
    hosts = _hosts_of(match, run)
    on_gpus = any(member.moves_on_gpu for member in match.members)
    return Transfers(
        match.op,
        match.group_size,
        ranks=[member.rank for member in match.members],
        matched=len(match.members) > 1,
        step=match.step,
        size=match.size,
        spent=lengths.sum(axis=0),
        waited=np.maximum(lengths.mean(axis=0) - length, 0),
        end=end.max(axis=0),
        length=length,
        bus_factor=bus_factor(match.runs_as, match.group_size),
        shape=Shape(match.runs_as, 1, match.group_size, len(hosts), on_gpus) if hosts else None,
        links=hosts,
    )


def _hosts_of(match: MatchedCollective, run: Run | None) -> tuple[str, ...]:
    """List the hosts of a group, or none unless all are known."""
    hosts = [member.host for member in match.members]
    if run and len(hosts) < match.group_size == run.rank_count and match.op not in POINT_TO_POINT:
        hosts = [run.host_of(rank) for rank in range(match.group_size)]
    known = list(filter(None, hosts))
    return tuple(sorted(set(known))) if len(known) == match.group_size else ()


def _of_messages(channel: Channel) -> Iterator[Transfers]:
    source, target = channel.sender.host, channel.receiver.host
    shape = Shape("send", 1, 2, len({source, target}), channel.receiver.moves_on_gpu)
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
                step=side.step[chosen],
                size=channel.size[chosen],
                spent=(side.end - side.awaited)[chosen],
                waited=waited[chosen],
                end=arrived[chosen],
                length=(arrived - ready)[chosen],
                bus_factor=1.0,
                shape=shape if source and target else None,
                links=(source,) if source else (),
            )


def _leaving(one: Transfers, as_tree: bool) -> float:
    """Give the bytes that leave a host for a byte of message."""
    return bytes_out_of_a_host(one.shape, as_tree=as_tree) if one.shape else 0


def _under(limit: float | None, rate: Range) -> Range:
    """Cut off what the limit rules out."""
    return rate._replace(high=min(rate.high, max(limit, rate.low))) if limit else rate


def single(figure: Range | None) -> float | None:
    """Give a narrow range as one figure, and a wide one as None."""
    return figure.low if figure and figure.high <= _NARROW * figure.low else None


def bytes_per_step(transfers: list[Transfers], steps: int) -> Range | None:
    """Give what the busiest host sends to others. None if a transfer's size or hosts are unknown."""
    sent = []
    for one in transfers:
        sizes = one.size[one.step != UNKNOWN]
        if len(sizes) and one.op not in ("recv", "barrier"):  # A message counts on its sender's side.
            if one.shape is None or (sizes < 0).any():
                return None
            sent.append((one.shape._replace(size=int(sizes.sum())), one.links))
    return bytes_of_the_busiest_host(sent, steps)


def collective_rows(transfers: list[Transfers], limit_bps: float | None) -> list[CollectiveRow]:
    alike = defaultdict(list)
    for one in transfers:
        # Under a limit, groups that differ in their hosts differ in their speed.
        leaving = Range.of(partial(_leaving, one)) if limit_bps and one.shape else None
        alike[one.op, one.group_size, one.bus_factor, leaving].append(one)
    rows: list[CollectiveRow] = []
    for (_op, _group_size, _bus_factor, leaving), series in alike.items():
        rows += _rows_by_size(series, leaving, limit_bps)
    return sorted(rows, key=lambda row: -row.total_us)


def _rows_by_size(
    series: list[Transfers], leaving: Range | None, limit_bps: float | None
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
        bus_bps = share = None
        if size_bytes == UNKNOWN and op != "barrier":
            unavailable |= {"size_bytes": NO_SIZE, "bus_bps": NO_SIZE}
        elif factor and size_bytes > 0 and transfer_ns:
            message_bps = 8e9 * size_bytes / transfer_ns
            bus_bps = round(message_bps * factor)
            if limit_bps and leaving and leaving.high:
                low, high = (round(100 * message_bps * times / limit_bps, 1) for times in leaving)
                share = _under(100, Range(low, high))
                if single(share) is None:
                    unavailable["limit_pct"] = RING_OR_TREE
            elif limit_bps:
                unavailable["limit_pct"] = ONE_HOST if leaving else NO_HOSTS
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
            limit_pct=single(share),
            limit_pct_range=share,
            unavailable=unavailable,
        )


def overall_bus_bps(transfers: list[Transfers]) -> float | None:
    """Divide one rank's traffic by the time that any was moving, as collectives at once share a link."""
    counted = _counted(transfers)
    rank = min((one.ranks[0] for one in counted), default=None)
    return _rate((one, one.bus_factor or 0) for one in counted if one.ranks[0] == rank)


def busiest_link_bps(transfers: list[Transfers], limit_bps: float | None) -> Range | None:
    """Find the highest rate at which a host sends to others, while it does. All its ranks share its limit."""
    by_host = defaultdict(list)
    for one in _counted(transfers):
        if _leaving(one, as_tree=False):
            for host in one.links:
                by_host[host].append(one)

    def highest(as_tree: bool) -> float:
        return max(_rate((one, _leaving(one, as_tree)) for one in own) or 0 for own in by_host.values())

    return _under(limit_bps, Range.of(highest)) if by_host else None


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
