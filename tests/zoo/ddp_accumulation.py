"""DDP that adds up the gradients of four batches for each update."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from language_model import BATCH, loss_of, make_model, own_batches
from tally import Tally, parser

PARTS = 4

options = parser.parse_args()
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(make_model())
optimizer = torch.optim.AdamW(model.parameters())
batches = own_batches(options.steps * PARTS, dist.get_rank(), dist.get_world_size(), BATCH // PARTS)
tally = Tally(dist.get_rank())

samples = 0
for number, (texts, targets) in enumerate(batches, 1):
    updates = number % PARTS == 0
    with nullcontext() if updates else model.no_sync():
        (loss_of(model(texts), targets) / PARTS).backward()
    samples += len(texts)
    if updates:
        optimizer.step()
        optimizer.zero_grad()
        tally.step(samples)
        samples = 0
dist.destroy_process_group()
