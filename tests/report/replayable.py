"""Runs whose step under any bandwidth can be worked out by hand, since nothing in them overlaps."""

import shutil

from tests.report.made import BANDWIDTH, made_sweep
from tests.traces.synthetic import START_US, span, write_run

SENT_BITS = 8_000_000  # A ring of two sends the whole megabyte out of each host.
PAYLOAD_SHARE = 1448 / 1514


def step_ms_at(bandwidth_bps):
    """It is 80 ms of work, and a transfer that takes 20 ms unless the link needs longer."""
    return 80 + max(20, 1000 * SENT_BITS / PAYLOAD_SHARE / bandwidth_bps if bandwidth_bps else 0)


def events(late_ms=0, steps=4, transfer_ms=20):
    """Each rank loads data for 30 ms, computes for 50 and all-reduces. Rank 1 may be late."""
    ranks, late = [[], []], 1000 * late_ms
    step_us = 80_000 + round(1000 * transfer_ms) + late
    shapes = {"Input Dims": [[250_000]], "Input type": ["float"]}
    for step in range(steps):
        now = START_US + step_us * step
        for rank, own in enumerate(ranks):
            called = now + 79_980 + rank * late
            over = now + step_us - 10
            own += [
                span("user_annotation", f"ProfilerStep#{step}", now, step_us),
                span("user_annotation", "enumerate(DataLoader)#_Iter.__next__", now, 30_000),
                span("cpu_op", "aten::mm", now + 30_000, called - now - 30_000),
                span("cpu_op", "c10d::allreduce_", called, 10),
                span(
                    "user_annotation", "gloo:all_reduce", called + 10, over - called - 10, tid=101, **shapes
                ),
                span("cpu_op", "aten::add_", over, 10),
            ]
    return ranks


def profiled_sweep(folder, axes, step_ms=lambda point, _: step_ms_at(point[BANDWIDTH])):
    """Store a sweep, in which only the runs with no limit still have their traces."""
    results = made_sweep(folder, axes, 2, step_ms, job={"profile": "torch"})
    traced = write_run(folder.parent / "traced", events())
    for run in results.runs:
        if run.record["sweep"]["point"][BANDWIDTH] is None:
            shutil.copytree(traced / "hosts/node0", run.path / "hosts/gpu0")
            shutil.copytree(traced / "hosts/node1", run.path / "hosts/gpu1")
        run.record["conditions"], run.hosts[1]["ranks"] = [], [1]
        run.save()
    return folder
