import random

import numpy as np
import pytest

from bpfkit.traces.analysis import measure
from bpfkit.traces.intervals import Blocks
from tests.harness.shapes import recorded_condition
from tests.traces.synthetic import (
    START_US,
    cpu_events,
    document,
    gpu_events,
    span,
    write,
    write_job,
    write_run,
)


def parts(row):
    return row.step_ms, row.compute_ms, row.exposed_comm_ms, row.memory_ms, row.idle_ms


def test_a_gpu_step(tmp_path):
    analysis = measure(write_job(tmp_path, gpu_events()))
    assert [(row.rank, row.step) for row in analysis.steps] == [(r, s) for r in (0, 1) for s in range(5, 9)]
    for row in (*analysis.steps, *analysis.ranks, analysis.mean):
        assert (*parts(row), row.comm_ms, row.gpu_active_ms) == (10, 5, 2, 0.5, 2.5, 3, 7.5)
    rank = analysis.ranks[0]
    assert (rank.kernel_us, rank.compute_us, rank.non_compute_us, rank.idle_us) == (
        37_500,
        20_000,
        10_000,
        7_500,
    )
    assert (rank.overlap_pct, rank.device, rank.unavailable, analysis.notes) == (33.33, "gpu", {}, [])


def test_a_cpu_step(tmp_path):
    rank = measure(write_job(tmp_path, cpu_events())).ranks[1]
    assert (*parts(rank), rank.overlap_pct, rank.device) == (10, 5, 3, 0, 2, 25, "cpu")
    assert (rank.kernel_us, rank.compute_us, rank.non_compute_us) == (38_000, 20_000, 12_000)
    assert list(rank.unavailable) == ["gpu_active_ms"]


def test_an_operator_that_waits_for_a_collective_is_not_compute(tmp_path):
    events = cpu_events(1, steps=1)[0]
    events += [
        span("cpu_op", "AllReduceFunction", START_US + 6000, 3500),
        span("cpu_op", "c10d::allreduce_", START_US + 6010, 20),
    ]
    assert parts(measure(write_job(tmp_path, [events])).ranks[0]) == (10, 5, 3, 0, 2)


def test_operators_are_ranked_by_their_own_time(tmp_path):
    analysis = measure(write_job(tmp_path, gpu_events()))
    assert [(row.name, row.calls, row.total_us, row.self_us) for row in analysis.operators] == [
        ("aten::addmm", 8, 1600, 1600),
        ("aten::linear", 8, 2400, 800),
    ]
    assert [(row.kind, row.mean_us) for row in analysis.kernels] == [
        ("compute", 4000), ("communication", 3000), ("compute", 1000), ("memory", 500)
    ]  # fmt: skip


@pytest.mark.parametrize(
    "name", ["ncclKernel_AllReduce_RING_LL_Sum_float", "ncclDevKernel_Generic", "nccldevkernel_x"]
)
def test_every_spelling_of_nccl_is_communication(tmp_path, name):
    assert measure(write_job(tmp_path, gpu_events(comm_name=name))).mean.exposed_comm_ms == 2


def test_users_add_their_own_communication_kernels(tmp_path):
    write_job(tmp_path, gpu_events(comm_name="inhouse::internode::dispatch"))
    assert measure(tmp_path).mean.exposed_comm_ms == 0
    assert measure(tmp_path, comm="internode::").mean.exposed_comm_ms == 2


def test_bus_bandwidth_leaves_out_waiting_and_stands_beside_the_limit(tmp_path):
    limits = [
        recorded_condition("tc", "node0", 16e9),
        recorded_condition("gpu_clock", "node0", 900, gpu=0),
    ]
    events = gpu_events(4, delay=lambda rank, step: 4000 * (rank == 2))
    analysis = measure(write_run(tmp_path, events, offsets=[0] * 4, step_ms=14, conditions=limits))
    (row,) = analysis.collectives
    assert (row.op, row.size_bytes, row.calls, row.transfer_us, row.wait_us) == (
        "all_reduce",
        3e6,
        4,
        3000,
        3000,
    )
    assert (row.bus_bps, row.limit_pct_range, analysis.bus_bps) == (12e9, (75, 100), 12e9)


def test_collectives_that_run_at_once_share_the_link(tmp_path):
    events = [
        own + [event | {"tid": 102} for event in own if "gloo" in event["name"]] for own in cpu_events()
    ]
    analysis = measure(write_job(tmp_path, events))
    assert (analysis.collectives[0].bus_bps, analysis.bus_bps) == (2e9, 4e9)


def test_an_older_kernel_takes_its_operation_and_size_from_the_call_that_launched_it(tmp_path):
    shapes = {"Input Dims": [[10, 100]], "Input type": ["c10::BFloat16"]}
    events = [
        span("user_annotation", "nccl:_all_gather_base", 10, 50, **shapes),
        span("cuda_runtime", "cudaLaunchKernel", 20, 5, correlation=9),
        span("kernel", "ncclDevKernel_Generic", 500, 100, 0, 7, stream=7, correlation=9),
    ]
    (row,) = measure(write(tmp_path / "t.json", document(events, world_size=4))).collectives
    assert (row.op, row.size_bytes, row.bus_bps, row.wait_us) == ("all_gather", 8000, 480e6, None)
    assert "includes waiting" in row.unavailable["wait_us"]


@pytest.mark.parametrize(
    ("dropped", "added", "figure", "reason"),
    [
        ("user_annotation", [], "step_ms", "no steps are marked"),
        ("nccl", [], "overlap_pct", "no communication"),
        (
            "stream",
            [span("user_annotation", "nccl:all_reduce", START_US, 5)],
            "exposed_comm_ms",
            "profile the GPU",
        ),
    ],
)
def test_a_figure_that_cannot_be_had_gives_its_reason(tmp_path, dropped, added, figure, reason):
    events = [event for event in gpu_events()[0] if dropped not in str(event)] + added
    ran = {event["args"]["correlation"] for event in events if event["cat"] == "kernel"}
    events = [one for one in events if "LaunchKernel" not in one["name"] or one["args"]["correlation"] in ran]
    (rank,) = measure(write(tmp_path / "t.json", document(events))).ranks
    assert getattr(rank, figure) is None
    assert reason in rank.unavailable[figure]


def test_the_step_that_only_stops_the_profiler_is_not_averaged_in(tmp_path):
    events = [*gpu_events()[0], span("user_annotation", "ProfilerStep#9", START_US + 40_000, 30)]
    analysis = measure(write(tmp_path / "t.json", document(events)))
    assert (analysis.ranks[0].steps, analysis.mean.step_ms) == (4, 10)
    assert "step 9" in analysis.notes[0]


@pytest.mark.parametrize("seed", range(20))
def test_blocks_agree_with_sets_of_moments(seed):
    rng = random.Random(seed)
    spans = [(start := rng.randrange(200), start + rng.randrange(25)) for _ in range(rng.randrange(15))]
    moments = {moment for start, end in spans for moment in range(start, end)}
    blocks = Blocks.covering(*np.array(spans, dtype=np.int64).reshape(-1, 2).T)
    windows = [sorted(rng.sample(range(-10, 240), 2)) for _ in range(20)]
    assert blocks.length == len(moments)
    assert blocks.length_within(*np.array(windows).T).tolist() == [
        len(moments & set(range(*w))) for w in windows
    ]
