"""What a host sends for its job in a step: its interface's count, less headers and others' traffic. Pure.

With headers, a job would seem to send 7% more under a low limit, which cuts merged packets into frames.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from bpfkit.common.format import format_size
from bpfkit.host.evidence import Rank, RunEvidence

if TYPE_CHECKING:
    from bpfkit.protocol.results import OtherTraffic, RankAccount
    from bpfkit.protocol.samples import Sample

_RIGHT_WITHIN = 0.02
_NEGLIGIBLE_BYTES = 1000  # in a step
_UNSURE_SHARE = 0.1  # of the others' bytes, which need not come evenly


def other_traffic(samples: Sequence[Sample], account: RankAccount) -> OtherTraffic | None:
    """Find what the interface's count holds or lacks during a rank's steps. None unless samples span them."""
    spans, readings = account["spans"], [(one["time"], one["split"]) for one in samples if "split" in one]
    if not spans or not readings or readings[0][0] > spans[0][0] or readings[-1][0] < spans[-1][1]:
        return None
    began, ended = spans[0][0], spans[-1][1]
    in_steps = 1 - max(account["paused_ms"], 0) / 1000 / (ended - began)
    other: OtherTraffic = {
        "header_bytes": account["sent_packets"] * readings[0][1]["header_bytes"],
        "foreign_bytes": 0,
        "unsure_bytes": 0,
        "bypassed_bytes": 0,
    }
    for (since, before), (until, after) in zip(readings, readings[1:]):
        if (seconds := min(until, ended) - max(since, began)) > 0:
            share = in_steps * seconds / (until - since)
            foreign = after["foreign_bytes"] - before["foreign_bytes"]
            other["foreign_bytes"] += share * foreign
            # Where the steps fill only part of the time, all of it may have come in them, or none.
            unsure = _UNSURE_SHARE if share > 1 - _UNSURE_SHARE else max(share, 1 - share)
            other["unsure_bytes"] += unsure * foreign
            other["bypassed_bytes"] += share * (after["bypassed_bytes"] - before["bypassed_bytes"])
    return other


def are_counted(evidence: RunEvidence) -> bool:
    has_counts = any(rank.account["sent_bytes"] is not None for rank in evidence.ranks)
    return len(evidence.results) > 1 and has_counts


def sent_bytes_per_step(evidence: RunEvidence) -> float | str:
    """Give the mean over the hosts that have ranks, or why it is withheld."""
    if any(result["transport"] in ("rdma", "nvlink") for result in evidence.results.values()):
        return "RDMA and NVLink have no count for each step; to count over sockets, give --bandwidth"
    means = []
    for host, result in evidence.with_ranks.items():
        first = next((rank for rank in evidence.ranks if rank.host == host), None)
        mean = _of_host(host, first, result["other_traffic"])
        if isinstance(mean, str):
            return mean
        means.append(mean)
    return round(fmean(means))


def _of_host(host: str, rank: Rank | None, other: OtherTraffic | None) -> float | str:
    if rank is None or (sent := rank.account["sent_bytes"]) is None:
        return f"no step on {host} has a count of its bytes; the job must take steps there, and see /sys"
    if other is None:
        return f"the samples on {host} do not span the measured steps; collect the run once it has ended"
    steps = rank.figures["measured_steps"]
    own = max(sent - other["header_bytes"] - other["foreign_bytes"], 0)
    allowed = max(_RIGHT_WITHIN * own, _NEGLIGIBLE_BYTES * steps)
    if other["bypassed_bytes"] > allowed:
        return (
            f"the job on {host} sent {format_size(other['bypassed_bytes'] / steps)} a step through another "
            "interface than its own; name the one that it uses with --interface"
        )
    if other["unsure_bytes"] > allowed:
        return (
            f"{host} sent {format_size(other['foreign_bytes'] / steps)} a step beside the job's TCP "
            "connections; run it when that traffic has ended, or name a network of its own with --interface"
        )
    return own / steps
