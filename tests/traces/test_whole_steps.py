"""A figure of a trace with lost kernels or a cut step is that of the whole trace, or is withheld."""

import gzip
import json
import random

import msgspec
import pytest
from pytest import approx

import bpfkit
from bpfkit.host.checks import BREAKDOWN
from bpfkit.records.run import Run
from bpfkit.runs.lifecycle import add_trace_results
from tests.traces.played_gpu import COMPUTE, PlayedGpu
from tests.traces.synthetic import START_US, span, write, write_job, write_run

ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
NO_FIGURES = ("rank", "steps", "collectives", "times_last")  # These say what the figures rest on.


def play(steps=12, period=1, shows=True, syncs=True, host_us=100, noise=0.0, seed=0):
    """The last step of each period does more: by further launches if it `shows`, or by longer kernels."""
    rng, numbers = random.Random(seed), iter(range(steps))

    def step(gpu):
        is_heavy = next(numbers) % period == period - 1
        gpu.copy_from_host()
        for _ in range(6):
            gpu.work(host_us)
            gpu.kernel(round(1000 * (1 + is_heavy * (not shows)) * rng.uniform(1 - noise, 1 + noise)))
        for _ in range(1 + 2 * is_heavy * shows):
            gpu.wait(COMPUTE, gpu.all_reduce(2000, 10**6))
            gpu.kernel(500, "optimizer")
        if syncs:
            gpu.sync_device()

    return PlayedGpu().play(step, steps).events


def without(events, is_lost):
    """Lose the GPU's work for which `is_lost` holds, given its place in the recording from 0 to 1."""
    work = sorted((event for event in events if event.get("cat") in ON_GPU), key=lambda event: event["ts"])
    lost = {id(event) for place, event in enumerate(work) if is_lost(place / len(work), event)}
    return [event for event in events if id(event) not in lost]


def between(start, end):
    return lambda place, _: start <= place < end


def any_loss(rng):
    share = rng.choice([0.01, 0.03, 0.1, 0.3, rng.random(), 1])
    start = rng.choice([0, 1 - share, rng.uniform(0, 1 - share)])
    where = rng.choice([between(start, start + share), lambda *_: rng.random() < share])
    name = rng.choice(["", "", "", "Memcpy", "nccl"])
    return lambda place, event: name in event["name"] and where(place, event)


def numbers_in(value, path=()):
    if isinstance(value, dict):
        for key, inner in value.items():
            if not (key in NO_FIGURES and isinstance(inner, int)):
                yield from numbers_in(inner, (*path, key))
    elif isinstance(value, list | tuple):
        for place, inner in enumerate(value):
            keys = ("rank", "step", "name", "op", "size_bytes", "change")
            row = tuple(inner[key] for key in keys if key in inner) if isinstance(inner, dict) else ()
            yield from numbers_in(inner, (*path, row or place))
    elif isinstance(value, int | float):
        yield path, value


def figures_of_run(folder, events):
    run = Run.open(write_run(folder, events))
    run.record["job"]["profile"] = "torch"
    run.result.update(step_ms=None, mean_step_ms=None, steps=12, ranks=[])
    for host in run.hosts:
        host["state"] = "exited"
    run.save()
    add_trace_results(run)
    assert all((run.result[key] is None) == (key in run.withheld) for key in BREAKDOWN)
    found = {"record": {key: run.result[key] for key in BREAKDOWN}}
    found["report"] = bpfkit.analyze(run, what_if=True).to_dict()
    del found["report"]["what_if"]["changes"][1:]  # Near ties may swap.
    try:
        points = bpfkit.predict(run, bandwidth=["100mbit", "2gbit"]).rows
        found["prediction"] = [point["step_ms"] for point in points]
    except bpfkit.BpfkitError as refusal:
        assert found["report"]["withheld"], refusal
    return dict(numbers_in(msgspec.to_builtins(found)))


@pytest.mark.parametrize("seed", range(80))
def test_every_figure_stays_within_3_percent_or_is_withheld(tmp_path, seed):
    rng = random.Random(seed)
    job = {"period": rng.choice([1, 1, 2, 3, 4]), "shows": rng.random() < 0.6, "syncs": rng.random() < 0.7}
    whole = play(**job, noise=rng.choice([0, 0, 0.01, 0.3]), seed=seed)
    damaged = [without(whole, any_loss(rng)), rng.choice([whole, without(whole, any_loss(rng))])]
    right = figures_of_run(tmp_path / "whole", [whole, whole])
    found = figures_of_run(tmp_path / "damaged", damaged)
    assert ("prediction", 0) in right
    # A few microseconds, or a hundredth of a percent, are rounding.
    assert found == approx({path: right.get(path, 0) for path in found}, rel=0.03, abs=0.02)


def test_the_same_whole_steps_are_taken_on_every_rank_and_the_others_are_told(tmp_path):
    whole = play()
    report = bpfkit.analyze(write_job(tmp_path, [whole, without(whole, between(0.1, 0.24))]))
    assert [(row.rank, row.step) for row in report.steps] == [(r, n) for r in (0, 1) for n in range(3, 12)]
    assert (report.mean.compute_ms, report.mean.exposed_comm_ms) == approx((7.5, 6), rel=0.001)
    assert (report.withheld, report.kernels, report.ranks[0].compute_us) == ({}, [], None)
    assert "steps 1,2 are left out, as on rank 1 the profiler lost kernels" in report.notes
    assert report.critical_path.step_ms == approx(report.mean.step_ms, rel=0.01)


def test_whole_periods_are_taken(tmp_path):
    report = bpfkit.analyze(write_job(tmp_path, [without(play(period=3), between(0, 0.05))]))
    assert [row.step for row in report.steps] == list(range(3, 12))
    assert report.mean.comm_ms == approx((2 + 2 + 6) / 3)


def test_a_figure_that_the_whole_steps_confirm_is_given_beside_one_that_they_do_not(tmp_path):
    numbers = iter(range(8))

    def step(gpu):
        gpu.work(100 + 200 * (next(numbers) % 3))
        gpu.kernel(50_000)
        gpu.sync_device()

    report = bpfkit.analyze(write_job(tmp_path, [without(PlayedGpu().play(step, 8).events, between(0, 0.3))]))
    assert (report.mean.compute_ms, report.mean.idle_ms, report.critical_path) == (50, None, None)
    assert set(report.withheld) == {"idle_ms", "gpu_idle_ms"}


@pytest.mark.parametrize("lost", [between(0, 0.5), between(0.3, 0.6), between(0.5, 1), between(0, 1)])
def test_without_steps_any_loss_withholds(tmp_path, lost):
    events = [event for event in without(play(), lost) if "ProfilerStep" not in event["name"]]
    report = bpfkit.analyze(write_job(tmp_path, [events]))
    assert (report.ranks[0].idle_us, "the traces lack" in report.withheld["idle_ms"]) == (None, True)


def test_a_step_that_lost_its_launches_too_is_not_idle(tmp_path):
    events = play()
    ids = sorted(event["args"]["correlation"] for event in events if event["cat"] in ON_GPU)
    lost = {*ids[round(0.7 * len(ids)) :]}
    kept = [event for event in events if event["args"].get("correlation") not in lost]
    report = bpfkit.analyze(write_job(tmp_path, [kept]))
    assert (report.mean.compute_ms, report.ranks[0].steps) == (7.5, 8)


def graphs(kernels_by_step, captures=False):
    """Each 10 ms step replays a graph of so many kernels of 1 ms."""
    events = []
    for step, kernels in enumerate(kernels_by_step):
        now = START_US + 10_000 * step
        events.append(span("user_annotation", f"ProfilerStep#{step}", now, 10_000))
        calls = ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"] * (
            captures and not step
        )
        events += [
            span("cuda_runtime", name, now + at, 1, correlation=900 + at) for at, name in enumerate(calls)
        ]
        events.append(span("cuda_runtime", "cudaGraphLaunch", now + 10, 10, correlation=step))
        events += [
            span("kernel", "gemm", now + 30 + 1000 * at, 1000, 0, 7, stream=7, correlation=step)
            for at in range(kernels)
        ]
        events.append(span("cuda_runtime", "cudaDeviceSynchronize", now + 25, 9900))
    return events


@pytest.mark.parametrize(
    ("events", "compute_ms", "steps"),
    [
        (graphs([8] * 6, captures=True), 8, 6),
        (graphs([6, 8] * 3), 7, 6),
        (graphs([8, 3, 8, 8, 8, 8]), 8, 4),
        (graphs([0, 0, 0, 8, 8, 8]), 8, 3),
        (graphs([5, 7, 7, 4, 6, 5]), None, 6),
        (graphs([0] * 6), None, 6),
    ],
    ids=["a capture", "two graphs", "a part of one", "whole graphs", "a part of each", "all"],
)
def test_cuda_graphs(tmp_path, events, compute_ms, steps):
    (rank,) = bpfkit.analyze(write_job(tmp_path, [events])).ranks
    assert (rank.compute_ms, rank.steps) == (compute_ms, steps)


def behind_a_backlog(backlog_us, steps, loading_us=0):
    """The host needs 40 ms a step. With `loading_us` it loads data, and waits for 40 ms of kernels."""

    def step(gpu):
        gpu.work(loading_us)
        for _ in range(20):
            gpu.work(10 if loading_us else 2000)
            gpu.kernel(2000 if loading_us else 700)
        if loading_us:
            gpu.sync_device()

    gpu = PlayedGpu()
    gpu.kernel(backlog_us)
    del gpu.events[0]  # It was launched before the recording began.
    return gpu.play(step, steps).events


@pytest.mark.parametrize(
    ("events", "step_ms", "left_out"),
    [
        (behind_a_backlog(20_000, 5), 40, "step 0 is"),
        (behind_a_backlog(70_000, 6), 40, "steps 0-2 are"),
        (behind_a_backlog(30_000, 5, loading_us=20_000), 60, "step 0 is"),
    ],
    ids=["one step", "several", "a host that waits"],
)
def test_steps_that_a_backlog_cut_are_left_out(tmp_path, events, step_ms, left_out):
    report = bpfkit.analyze(write_job(tmp_path, [events]))
    assert report.mean.step_ms == approx(step_ms, rel=0.01)
    assert report.critical_path.step_ms == approx(step_ms, rel=0.01)
    assert report.notes[0].startswith(f"{left_out} left out, as the GPU was still busy")


def test_a_backlog_that_lost_its_last_kernels_is_not_idle_time(tmp_path):
    events = behind_a_backlog(20_000, 5)
    events[0]["dur"] = 5000
    assert [row.step for row in bpfkit.analyze(write_job(tmp_path, [events])).steps] == [1, 2, 3, 4]


def test_the_operators_of_compiled_kernels_are_no_work_of_the_gpu(tmp_path):
    events = [*graphs([8] * 3), span("cpu_op", "triton_poi_fused_0", START_US + 8500, 1000, stream=0)]
    assert bpfkit.analyze(write_job(tmp_path, [events])).mean.compute_ms == 8


def test_a_recording_whose_only_step_was_cut_gives_no_step(tmp_path):
    report = bpfkit.analyze(write_job(tmp_path, [behind_a_backlog(20_000, 1)]))
    assert (report.mean.step_ms, "were cut" in report.withheld["idle_ms"]) == (None, True)


@pytest.mark.parametrize("name", ["mi300_ddp_rccl", "ddp_collective_meta"])
def test_real_traces_that_lose_kernels(shared_data, tmp_path, name):
    (file,) = (shared_data / "traces/kineto" / name).glob("*.gz")
    content = json.loads(gzip.decompress(file.read_bytes()))
    right = msgspec.structs.asdict(bpfkit.analyze(file).mean)
    for lost in (between(0.8, 1), between(0.3, 0.31)):
        damaged = content | {"traceEvents": without(content["traceEvents"], lost)}
        report = bpfkit.analyze(write(tmp_path / "t.json", damaged))
        found = dict(numbers_in(msgspec.structs.asdict(report.mean)))
        assert found == approx({path: right[path[0]] for path in found}, rel=0.03)
        assert report.withheld or "left out" in " ".join(report.notes)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_copy_of_no_bytes_has_no_record_and_is_no_loss(tmp_path, steps):
    def step(gpu):
        for _ in range(12):
            gpu.copy_from_host()
        gpu.call("cudaMemcpyAsync")
        gpu.kernel(5000)
        gpu.sync_device()

    (rank,) = bpfkit.analyze(write_job(tmp_path, [PlayedGpu().play(step, steps).events])).ranks
    assert rank.compute_ms == approx(5)
