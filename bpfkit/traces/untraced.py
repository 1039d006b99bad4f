"""Holds the transfers that traces show against the hosts' own count of the bytes that they sent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

import msgspec

from bpfkit.common.format import format_size
from bpfkit.traces.bandwidth import Transfers
from bpfkit.traces.file_summary import FileSummary
from bpfkit.traces.rows import CollectiveRow
from bpfkit.traces.step_logs import LoggedStep

_MOST_TIMES_THE_TRACED = 4  # NCCL's trees and its LL protocol may each double the bytes.
_CHATTER_BYTES = 128 << 10  # What logs, SSH and a shared folder may add to a step.


def untraced_traffic(
    summaries: Sequence[FileSummary],
    transfers: Sequence[Transfers],
    step_logs: Mapping[int, Sequence[LoggedStep]],
) -> str | None:
    """Say so if every host sent far more than the traces show. Give None if not, or if that is unknown."""
    if {summary.rank for summary in summaries} != set(step_logs):
        return None  # The ranks without a trace may have sent the rest.
    counts = [
        [step.sent_bytes for step in log if step.traced and step.sent_bytes is not None]
        for log in step_logs.values()
    ]
    shown = _busiest_hosts_bytes(transfers)
    if not counts or not all(counts) or shown is None:
        return None
    # The quietest host speaks for all, since a colleague's traffic is in a host's count too.
    sent, shown = min(map(fmean, counts)), shown / min(map(len, counts))
    if sent <= _MOST_TIMES_THE_TRACED * shown + _CHATTER_BYTES:
        return None
    return (
        f"each host sent at least {format_size(sent)} in a profiled step, "
        f"and the traces show {format_size(shown) if shown else 'none'} of that"
    )


def withhold_breakdown(summaries: Sequence[FileSummary]) -> None:
    """Mark traces that show none of the traffic. Only a GPU's kernels are then sure to hold no waiting."""
    for summary in summaries:
        summary.no_comm = "the traces do not show when the ranks send, or wait for it"
        if not summary.on_gpu:
            summary.no_compute = summary.no_comm


def without_rates(row: CollectiveRow) -> CollectiveRow:
    reasons = dict.fromkeys(("bus_bps", "limit_pct"), "its time may hold transfers that are not traced")
    return msgspec.structs.replace(row, bus_bps=None, limit_pct=None, unavailable=row.unavailable | reasons)


def _busiest_hosts_bytes(transfers: Sequence[Transfers]) -> float | None:
    by_host = Counter[str]()
    for one in transfers:
        if one.op in ("recv", "barrier"):  # A message counts on its sender's side.
            continue
        if one.host_factors is None or (one.size < 0).any():
            return None
        for host, factor in one.host_factors.items():
            by_host[host] += round(factor * int(one.size.sum()))
    return max(by_host.values(), default=0)
