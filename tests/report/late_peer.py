"""FSDP, then the collectives of tensor and expert parallelism. Rank 1 is 100 ms late twice in a step."""

import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
late_s = 0.1 * dist.get_rank()
model = torch.nn.Sequential(*(torch.nn.Linear(100, 100, bias=False) for _ in range(2)))
for part in [*model, model]:
    fully_shard(part, mesh=dist.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(100):
    loss = model(torch.ones(4, 100)).sum()
    time.sleep(late_s)
    loss.backward()
    functional.all_reduce(torch.ones(1000), "sum", dist.group.WORLD) + 1
    time.sleep(late_s)
    functional.all_to_all_single(torch.ones(2000), None, None, dist.group.WORLD) + 1
    optimizer.step()
