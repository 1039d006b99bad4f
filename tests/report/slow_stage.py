"""GPipe with 1 MiB of activations each way in a step. Stage 1 sleeps for 50 ms in each of 4 microbatches."""

import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

dist.init_process_group("gloo")
rank = dist.get_rank()
layer = torch.nn.Linear(256, 256)
layer.register_forward_hook(lambda *_: time.sleep(0.05 * rank))
stage = PipelineStage(layer, rank, 2, torch.device("cpu"))
schedule = ScheduleGPipe(stage, 4, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(layer.parameters(), 0.01)
batch = torch.randn(1024, 256)
for _ in range(100):
    if stage.is_first:
        schedule.step(batch)
    else:
        schedule.step(target=batch)
    optimizer.step()
