"""What bpfkit's profiler adds to gloo's traces, read back from a real job."""

import pytest

from bpfkit.traces.analysis import read_model
from bpfkit.traces.replay.prediction import Condition, Predictor

JOB = """
import time, torch, torch.distributed as dist
import bpfkit

dist.init_process_group("gloo")
alone, _ = dist.new_subgroups(1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512), process_group=alone)
shared, flag = torch.zeros(250_000), torch.zeros(1)
for _ in bpfkit.steps(range(100), samples=1):
    model(torch.ones(512)).sum().backward()
    work = dist.all_reduce(shared, async_op=True)
    time.sleep(0.3)
    work.wait()
    dist.broadcast(flag, 1)
"""


def test_groups_roots_and_waits_are_recorded(on_lab):
    on_lab.write("job.py", JOB)
    flags = "--gpus=none", "--steps=10", "--warmup=2", "--profile=torch", "--profile-steps=3"
    on_lab("run", *flags, "--", "python", "job.py")
    model = read_model(on_lab.latest)
    shapes = {(one.shape.op, one.shape.size, one.shape.ranks) for one in model.graph.transfers}
    assert shapes == {("all_reduce", 4 * 513 * 512, 1), ("all_reduce", 10**6, 2), ("broadcast", 4, 2)}
    broadcasts = [one.runs_as for one in model.graph.transfers if one.shape.op == "broadcast"]
    assert [one.parties[0].rank for one in broadcasts] == [1] * 3

    # Only the shared megabyte leaves a host, with 66 bytes of headers for each 1448. The sleep
    # hides behind it.
    wire_ms = 8000 * 1514 / 1448
    rest_ms = model.step_ms(model.unprofiled) - 300
    predicted_ms = Predictor([model]).point(Condition(1e6, None, None, None)).step_ms
    assert predicted_ms == pytest.approx(wire_ms + rest_ms, abs=150)
