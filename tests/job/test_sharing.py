"""What real torch jobs show of their batches, put through the arithmetic of a run."""

import pytest

from tests.harness.judging import host_result, result_of

START = """
    import torch, torch.distributed as dist
    from torch import nn
    from torch.utils.data import DataLoader
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))

    def train(model, batches, parameters=None):
        optimizer = torch.optim.SGD(parameters or model.parameters(), lr=0.01)
        for batch in batches:
            model(batch).sum().backward()
            optimizer.step()

    def own(size):
        texts = torch.randn(40 * size, 4)
        return DataLoader(texts, size, sampler=torch.utils.data.DistributedSampler(texts))
"""
JOBS = {
    "compiled DDP": (
        12,
        """
    train(torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager"), own(6))
    """,
    ),
    "FSDP2 whose root has no parameters": (
        12,
        """
    from torch.distributed.fsdp import fully_shard
    mesh = dist.init_device_mesh("cpu", (2,))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    train(model, own(6))
    """,
    ),
    "validation with its own loader, and an optimizer for each round": (
        12,
        """
    torch.manual_seed(rank)
    training, validation = (DataLoader(torch.randn(18, 4), batch_size=size) for size in (6, 1))
    model = nn.parallel.DistributedDataParallel(model)
    while True:
        train(model, training)
        for batch in validation:
            with torch.no_grad():
                model(batch)
    """,
    ),
    "a pipeline written by hand": (
        None,
        """
    def stage(batch):
        dist.send(batch, 1) if rank == 0 else dist.recv(batch, 0)
        return model(batch)
    train(stage, DataLoader(torch.randn(600, 4), batch_size=6), model.parameters())
    """,
    ),
    "tensor parallel written by hand": (
        None,
        """
    torch.manual_seed(0)
    train(model, DataLoader(torch.randn(600, 4), batch_size=6))
    """,
    ),
}


@pytest.mark.parametrize(("batch", "script"), JOBS.values(), ids=JOBS)
def test_the_global_batch_is_right_or_withheld(start, batch, script):
    hosts = [host.ends() for host in start(START + script, (1, 1), steps=10)]
    logs = [(host.json(f"rank{n}.info.json"), host.steps(f"rank{n}")) for n, host in enumerate(hosts)]
    result = result_of(*map(host_result, logs))
    assert result["global_batch_size"] == batch
    if batch:
        assert result["samples_per_s"] == pytest.approx(1000 * batch / result["mean_step_ms"], rel=1e-3)
    else:
        assert result["withheld"]["global_batch_size"].endswith("give --global-batch-size")


def test_a_jax_loop_that_never_waits_is_timed_by_its_work(start):
    script = """
        import time, jax, bpfkit
        update = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: jax.numpy.tanh(x @ x), x))
        x = update(jax.numpy.ones((400, 400))).block_until_ready()
        try:
            for step in bpfkit.steps(range(1, 99)):
                if step == 3:
                    x.block_until_ready()
                    began = time.perf_counter()
                x = update(x)
        finally:
            x.block_until_ready()
            print("took", 1000 * (time.perf_counter() - began))
    """
    host = start(script, steps=12).ends()
    took_ms = float(host.text("rank0.log").partition("took")[2])
    assert sum(step["ms"] for step in host.steps("rank0")[2:]) == pytest.approx(took_ms, rel=0.2)
