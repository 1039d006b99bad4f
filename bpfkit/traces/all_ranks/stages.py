"""The stages of a pipeline, and which of them is slow."""

import math
from collections import Counter, defaultdict

import numpy as np

from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.rows import StallRow
from bpfkit.traces.all_ranks.stragglers import NOISE_ALLOWANCE, last_on_time, surely_matters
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


def stall_rows(stalls: dict[FileSummary, Stalls], channels: list[Channel]) -> list[StallRow]:
    files = defaultdict(list)
    for summary in stalls:
        files[summary.rank].append(summary)
    stages = find_stages(channels)
    passing_messages = {one.rank for channel in channels for one in (channel.sender, channel.receiver)}
    slow = _slow_ranks({summary: one for summary, one in stalls.items() if summary.rank in passing_messages})
    rows = []
    for rank, own in sorted(files.items()):
        whole = Stalls(*np.concatenate([stalls[summary] for summary in own], axis=1))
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


def _slow_ranks(stalls: dict[FileSummary, Stalls]) -> set[int]:
    """Find the ranks whose own part of a step is surely longer than most ranks'."""
    by_step = defaultdict(list)
    cycles = Counter[int]()
    for summary, stall in stalls.items():
        on_cpu = [0 if summary.on_gpu else step.compute for step in summary.step_times]
        on_cpu = on_cpu or [0 if summary.on_gpu else summary.totals.compute]
        for step, *spent in zip(summary.windows, stall.length, stall.own, on_cpu, strict=True):
            by_step[cycles[summary.rank], step.number].append((summary.rank, *spent))
        cycles[summary.rank] += 1
    shares = defaultdict(list)
    for rows in (rows for rows in by_step.values() if len(rows) > 1):
        ranks, length, own, compute = np.array(rows).T
        usual_own, usual_compute = np.sort([own, compute])[:, last_on_time(len(ranks))]
        noise = np.clip(compute - usual_compute, 0, NOISE_ALLOWANCE * usual_compute)
        for rank, share in zip(ranks.tolist(), (own - usual_own - noise) / max(length.max(), 1), strict=True):
            shares[rank].append(share)
    return {rank for rank, each_step in shares.items() if surely_matters(np.array(each_step))}
