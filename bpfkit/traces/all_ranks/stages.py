"""The stages of a pipeline, and what each rank waits for."""

import math
from collections import Counter, defaultdict

import numpy as np

from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.rows import StallRow
from bpfkit.traces.all_ranks.waiting import Stalls
from bpfkit.traces.one_rank.file_summary import FileSummary


def find_stages(channels: list[Channel]) -> dict[int, int]:
    """Give each rank its stage, if the messages are those of a pipeline.

    In a step, the first stage sends before it has received, and each other is fed by the stage before it.
    """
    if not channels:
        return {}
    step = max(int(channel.sends.step.min()) for channel in channels)
    first_send = defaultdict[int, float](lambda: math.inf)
    received = defaultdict(list)
    for channel in channels:
        if (chosen := channel.sends.step == step).any():
            sender, receiver = channel.sender.rank, channel.receiver.rank
            sends, receives = channel.on_common_clock()
            first_send[sender] = min(first_send[sender], int(sends.start[chosen].min()))
            received[receiver].append((int(receives.end[chosen].min()), sender))
    stages: dict[int, int] = {}
    for rank in sorted(first_send.keys() | received.keys(), key=lambda rank: first_send[rank]):
        arrived, feeder = min(received[rank], default=(math.inf, rank))
        stages[rank] = stages[feeder] + 1 if arrived <= first_send[rank] and feeder in stages else 0
    widths = Counter(stages.values())
    return stages if len(widths) > 1 and len(set(widths.values())) == 1 else {}


def stall_rows(stalls: dict[FileSummary, Stalls], channels: list[Channel], slow: set[int]) -> list[StallRow]:
    """Leave out the ranks whose compute is unknown, as only that tells a stall from a hidden transfer."""
    by_rank = defaultdict(list)
    for summary, stall in stalls.items():
        if summary.no_compute is None:
            by_rank[summary.rank].append(stall)
    stages = find_stages(channels)
    rows = []
    for rank, of_files in sorted(by_rank.items()):
        whole = Stalls(*np.concatenate(of_files, axis=1))
        rows.append(
            StallRow(
                rank=rank,
                stage=stages.get(rank),
                own_ms=round(float(whole.own.mean())) / 1e6,
                network_ms=round(float(whole.network.mean())) / 1e6,
                waiting_ms=round(float(whole.waiting.mean())) / 1e6,
                waiting_pct=round(100 * int(whole.waiting.sum()) / max(int(whole.length.sum()), 1), 2),
                slow=rank in slow,
            )
        )
    return rows
