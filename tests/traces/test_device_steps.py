"""Steps on a GPU that runs behind its host."""

import random

import pytest

from bpfkit.traces.analysis import measure
from tests.traces.synthetic import ALL_REDUCE, START_US, jax_gpu_document, span, write, write_job


def queued_steps(steps, compute, comm, hidden, host, syncs_every):
    """The host takes `host` us to launch a step, of which the GPU needs `compute + comm - hidden`."""
    events, now, free = [], START_US, START_US + 10
    for step in range(steps):
        began = now
        if step % syncs_every == 0:
            now = max(now, free - 10)
            events.append(span("cuda_runtime", "cudaStreamSynchronize", began, now - began, correlation=-1))
        work = [("gemm", 7, free, compute), (ALL_REDUCE, 20, free + compute - hidden, comm)]
        for link, (name, stream, start, length) in enumerate(work, 2 * step):
            events.append(span("cuda_runtime", "cudaLaunchKernel", now + link % 2, 1, correlation=link))
            events.append(span("kernel", name, start, length, 0, stream, stream=stream, correlation=link))
        events.append(span("cpu_op", "aten::mm", now, host))
        now += host
        free += compute + comm - hidden
        events.append(span("user_annotation", f"ProfilerStep#{step}", began, now - began))
    return events


def recorded(events, first, last, backlog):
    """What a profiler keeps of steps `first` to `last`. It may miss the kernels of earlier launches."""
    steps = [event for event in events if event["cat"] == "user_annotation"]
    began, ended = steps[first]["ts"], steps[last]["ts"] + steps[last]["dur"]

    def kept(event):
        if event["cat"] != "kernel":
            return began <= event["ts"] < ended
        step = event["args"]["correlation"] // 2
        return first <= step <= last or (backlog and step < first and event["ts"] + event["dur"] > began)

    return list(filter(kept, events))


@pytest.mark.parametrize("seed", range(120))
def test_a_step_is_its_work_however_far_ahead_the_host_is(tmp_path, seed):
    rng = random.Random(seed)
    compute, comm = rng.randrange(5000, 200_000), rng.randrange(5000, 200_000)
    hidden = rng.randrange(min(compute, comm) - 1000)
    step = compute + comm - hidden
    host = round(step * 10 ** rng.uniform(-3, 0))
    first, steps = rng.choice([0, 1, 2, 5, 50]), rng.randint(1, 8)
    events = queued_steps(first + steps, compute, comm, hidden, host, rng.choice([1, 2, 3, 100]))
    events = recorded(events, first, first + steps - 1, backlog=rng.random() < 0.7)
    rows = measure(write_job(tmp_path, [events, events])).steps
    assert len(rows) == 2 * steps
    for row in rows:
        found = (row.step_ms, row.compute_ms, row.exposed_comm_ms)
        assert found == pytest.approx((step / 1e3, compute / 1e3, (comm - hidden) / 1e3), rel=0.01)


def test_steps_that_the_gpu_had_not_finished_are_left_out(tmp_path):
    events = queued_steps(6, compute=6000, comm=4000, hidden=0, host=1000, syncs_every=100)
    analysis = measure(write_job(tmp_path, [[e for e in events if e["ts"] < START_US + 25_000]]))
    assert [row.step_ms for row in analysis.steps] == pytest.approx([10, 10], rel=0.01)
    assert analysis.notes[0] == "steps 2-5 are left out, as the recording ended before the GPU had finished"


def test_the_gpu_bounds_the_steps_of_jax(tmp_path):
    content = jax_gpu_document()
    events = [event for event in content["traceEvents"] if event.get("ph") == "M"]
    for step in range(3):
        events.append(span("", "train", 1000 * step, 1000, 701, 1, step_num=str(step)))
        for link, (name, at, length) in enumerate(
            [("fusion_3", 0, 6000), (ALL_REDUCE, 6000, 4000)], 2 * step
        ):
            events.append(span("", name, 1000 * step + link, 1, 701, 2, correlation_id=str(link)))
            events.append(span("", name, 10_000 * step + at + 9, length, 1, 13, correlation_id=str(link)))
    analysis = measure(write(tmp_path / "host.trace.json", content | {"traceEvents": events}))
    assert [row.step_ms for row in analysis.steps] == pytest.approx([10, 10, 10], rel=0.01)
    assert (analysis.mean.compute_ms, analysis.mean.exposed_comm_ms, analysis.notes) == (6, 4, [])


def test_steps_that_can_only_be_the_hosts_are_pointed_out(tmp_path):
    (note,) = measure(write(tmp_path / "host.trace.json", jax_gpu_document())).notes
    assert "its steps are the host's" in note


@pytest.mark.parametrize("name", ["Event Sync", "Context Sync"])
def test_a_wait_of_the_host_is_no_time_on_the_gpu(tmp_path, name):
    events = [
        span("kernel", "gemm", START_US, 1000, 0, 7, stream=7),
        span("cuda_sync", name, START_US, 5000, 0, -1, stream=-1),
    ]
    (rank,) = measure(write_job(tmp_path, [events])).ranks
    assert (rank.kernel_us, rank.non_compute_us) == (1000, 0)
