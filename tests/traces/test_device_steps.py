"""Steps on a GPU that runs behind its host."""

import random

import pytest

from bpfkit.traces.analysis import measure
from tests.traces.synthetic import ALL_REDUCE, START_US, span, write_job


def queued_steps(steps, compute, comm, hidden, host, syncs_every):
    """The host takes `host` us to launch a step, of which the GPU needs `compute + comm - hidden`."""
    events, now, free = [], START_US, START_US + 10
    for step in range(steps):
        began = now
        if step % syncs_every == 0:
            now = max(now, free - 10)
        work = [("gemm", 7, free, compute), (ALL_REDUCE, 20, free + compute - hidden, comm)]
        for link, (name, stream, start, length) in enumerate(work, 2 * step):
            events.append(span("cuda_runtime", "cudaLaunchKernel", now + link % 2, 1, correlation=link))
            events.append(span("kernel", name, start, length, 0, stream, stream=stream, correlation=link))
        events.append(span("cpu_op", "aten::mm", now, host))
        now += host
        free += compute + comm - hidden
        events.append(span("user_annotation", f"ProfilerStep#{step}", began, now - began))
    return events


@pytest.mark.parametrize("seed", range(40))
def test_a_step_is_its_work_however_far_ahead_the_host_is(tmp_path, seed):
    rng = random.Random(seed)
    compute, comm = rng.randrange(5000, 200_000), rng.randrange(5000, 200_000)
    hidden = rng.randrange(min(compute, comm) - 1000)
    step = compute + comm - hidden
    host = round(step * 10 ** rng.uniform(-3, 0))
    events = queued_steps(rng.randint(1, 8), compute, comm, hidden, host, rng.choice([1, 2, 3, 100]))
    for row in measure(write_job(tmp_path, [events, events])).steps:
        found = (row.step_ms, row.compute_ms, row.exposed_comm_ms)
        assert found == pytest.approx((step / 1e3, compute / 1e3, (comm - hidden) / 1e3), rel=0.01)


@pytest.mark.parametrize("name", ["Event Sync", "Context Sync"])
def test_a_wait_of_the_host_is_no_time_on_the_gpu(tmp_path, name):
    events = [
        span("kernel", "gemm", START_US, 1000, 0, 7, stream=7),
        span("cuda_sync", name, START_US, 5000, 0, -1, stream=-1),
    ]
    (rank,) = measure(write_job(tmp_path, [events])).ranks
    assert (rank.kernel_us, rank.non_compute_us) == (1000, 0)
