"""Waiting is neither an operator's own time nor the network's."""

import random

import numpy as np
import pytest

from bpfkit import analyze
from bpfkit.traces.intervals import Blocks
from tests.traces.synthetic import START_US, document, gpu_events, span, write, write_job


def floats(*shapes):
    return {"Input Dims": list(shapes), "Input type": ["float"] * len(shapes)}


def own_us(folder, events):
    return {row.name: row.self_us for row in analyze(write_job(folder, [shifted_to_start(events)])).operators}


def shifted_to_start(events):
    return [event | {"ts": START_US + event["ts"]} for event in events]


@pytest.mark.parametrize(
    "sign",
    [
        span("cpu_op", "c10d::_allgather_base_", 1000, 0),
        span("user_annotation", "FSDP::all_gather_copy_out (blocks.1)", 1000, 23_100),
        span("cpu_op", "_c10d_functional::wait_tensor", 1000, 23_000),
    ],
    ids=lambda sign: sign["name"],
)
def test_an_operator_that_waits_for_a_gather_keeps_only_its_own_time(tmp_path, sign):
    events = [
        span("cpu_op", "AddBackward0", 0, 25_000),
        span("cpu_op", "aten::add", 100, 500),
        sign,
        span("user_annotation", "gloo:all_gather", 1000, 23_000, tid=101, **floats([100])),
    ]
    own = own_us(tmp_path, events)
    assert (own.pop("AddBackward0"), own.pop("aten::add"), sum(own.values())) == (1500, 500, 0)
    assert analyze(tmp_path).ranks[0].compute_us == 500


def test_an_operator_beside_a_transfer_keeps_its_time(tmp_path):
    events = [span("cpu_op", "aten::mm", 0, 900), span("user_annotation", "gloo:all_reduce", 0, 500, tid=101)]
    assert own_us(tmp_path, events)["aten::mm"] == 900


def test_waiting_for_the_gpu_is_not_an_operators_time(tmp_path):
    events = [span("cpu_op", "aten::item", 0, 9000), span("cuda_runtime", "cudaStreamSynchronize", 10, 8900)]
    assert own_us(tmp_path, events) == {"aten::item": 100}


def test_a_copy_that_queues_behind_kernels_is_not_an_operators_time(tmp_path):
    events = [
        span("cpu_op", "aten::copy_", 0, 9000),
        span("cuda_runtime", "cudaMemcpyAsync", 10, 8900, correlation=1),
        span("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 8800, 5, 0, 7, stream=7, correlation=1),
    ]
    assert own_us(tmp_path, events) == {"aten::copy_": 100}


def test_a_wait_within_one_of_gloos_unnamed_groups_is_not_the_networks(tmp_path):
    """Ranks 0 and 1 meet at 3 ms and ranks 2 and 3 at 8 ms. Each pair then takes 1 ms."""
    for rank, (start, end) in enumerate([(0, 4000), (3000, 4000), (7000, 9000), (8000, 9000)]):
        events = [
            span("user_annotation", "ProfilerStep#1", 0, 10_000),
            span("cpu_op", "aten::mm", 9000, 1000),
            span("user_annotation", "gloo:all_to_all", start, end - start, tid=101),
        ]
        write(tmp_path / f"{rank}.json", document(shifted_to_start(events), rank, 4, host_name="one"))
    rows = analyze(tmp_path).stalls
    assert [(row.network_ms, row.waiting_ms) for row in rows] == [(1, 3), (1, 0), (1, 1), (1, 0)]


def test_gloos_reduce_scatter_is_told_from_an_all_reduce_of_the_same_size(tmp_path):
    events = [
        span("cpu_op", "c10d::allreduce_", 0, 10, **{"Input Dims": [[[1000]], []]}),
        span("cpu_op", "c10d::_reduce_scatter_base_", 20, 10, **floats([500], [1000])),
        span("user_annotation", "gloo:all_reduce", 100, 1000, tid=101, **floats([1000])),
        span("user_annotation", "gloo:all_reduce", 110, 4000, tid=102, **floats([1000])),
    ]
    rows = analyze(write_job(tmp_path, [shifted_to_start(events)] * 2)).collectives
    assert [(row.op, row.size_bytes, row.transfer_us, row.bus_bps) for row in rows] == [
        ("reduce_scatter", 4000, 4000, 8e6),  # Each link carries all that an all-reduce would.
        ("all_reduce", 4000, 1000, 32e6),
    ]


def test_ranks_that_are_late_in_turn_do_not_make_the_network_slow(tmp_path):
    """As experts do when the router favours another in each step."""
    events = gpu_events(4, steps=8, delay=lambda rank, step: 30_000 * (rank == step % 4))
    report = analyze(write_job(tmp_path, events))
    assert report.mean.exposed_comm_ms == 24.5
    assert [row.network_ms + row.waiting_ms for row in report.stalls] == [24.5] * 4
    assert [row.network_ms for row in report.stalls] == [
        2.75
    ] * 4  # Its relu hides 1 ms only when it is last.
    assert "Ranks wait for each other's work 54% of the time: look for uneven work." in report.verdict
    assert "No rank holds the others up." in report.verdict
    assert "ommunication holds" not in " ".join(report.verdict)


@pytest.mark.parametrize("seed", range(20))
def test_differences_and_intersections_agree_with_sets_of_moments(seed):
    rng = random.Random(seed)

    def some_blocks():
        spans = [(start := rng.randrange(200), start + rng.randrange(25)) for _ in range(rng.randrange(12))]
        return Blocks.covering(*np.array(spans, dtype=np.int64).reshape(-1, 2).T)

    def moments(blocks):
        return [moment for edges in zip(blocks.start, blocks.end, strict=True) for moment in range(*edges)]

    one, other = some_blocks(), some_blocks()
    assert moments(one - other) == sorted(set(moments(one)) - set(moments(other)))
    assert moments(one & other) == sorted(set(moments(one)) & set(moments(other)))
