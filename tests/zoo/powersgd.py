"""DDP with a communication hook that sends a low-rank approximation of the gradients."""

import torch
import torch.distributed as dist
from language_model import loss_of, make_model, own_batches
from tally import Tally, parser
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook

options = parser.parse_args()
dist.init_process_group("gloo")
# One bucket, because on gloo the hook's collectives for two buckets can start in either order.
model = torch.nn.parallel.DistributedDataParallel(make_model(), bucket_cap_mb=100)
state = PowerSGDState(None, matrix_approximation_rank=16, start_powerSGD_iter=2)
model.register_comm_hook(state, powerSGD_hook)
optimizer = torch.optim.AdamW(model.parameters())
tally = Tally(dist.get_rank())

for texts, targets in own_batches(options.steps, dist.get_rank(), dist.get_world_size()):
    loss_of(model(texts), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    tally.step(len(texts))
dist.destroy_process_group()
