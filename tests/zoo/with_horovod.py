"""Horovod's distributed optimizer, under mpirun."""

import horovod.torch as hvd
import torch
from language_model import loss_of, make_model, own_batches
from tally import Tally, parser

options = parser.parse_args()
hvd.init()
model = make_model()
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.AdamW(model.parameters()), model.named_parameters())
tally = Tally(hvd.rank())

for texts, targets in own_batches(options.steps, hvd.rank(), hvd.size()):
    loss_of(model(texts), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    tally.step(len(texts))
hvd.shutdown()
