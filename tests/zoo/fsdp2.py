"""FSDP2: each rank has its own batch and a shard of every weight."""

import torch
import torch.distributed as dist
from language_model import loss_of, make_model, own_batches
from tally import Tally, parser
from torch.distributed.fsdp import fully_shard

options = parser.parse_args()
dist.init_process_group("gloo")
mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
model = make_model()
for part in [*model[1:-1], model]:
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
tally = Tally(dist.get_rank())

for texts, targets in own_batches(options.steps, dist.get_rank(), dist.get_world_size()):
    loss_of(model(texts), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    tally.step(len(texts))
dist.destroy_process_group()
