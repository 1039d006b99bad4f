"""Tensor parallelism: all ranks work on one batch, each with a slice of every block."""

import torch
import torch.distributed as dist
from language_model import loss_of, make_model, shared_batches
from tally import Tally, parser
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

options = parser.parse_args()
dist.init_process_group("gloo")
mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
model = make_model()
for block in model[1:-1]:
    parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
optimizer = torch.optim.AdamW(model.parameters())
tally = Tally(dist.get_rank())

for texts, targets in shared_batches(options.steps):
    loss_of(model(texts), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    tally.step(len(texts) if dist.get_rank() == 0 else 0)
dist.destroy_process_group()
