"""DiLoCo: ranks train alone, and every few steps an outer optimizer applies their mean progress."""

import torch
import torch.distributed as dist
from language_model import loss_of, make_model, own_batches
from tally import Tally, parser

parser.add_argument("--inner-steps", type=int, default=8)
options = parser.parse_args()
dist.init_process_group("gloo")
model = make_model()
agreed = [weight.detach().clone() for weight in model.parameters()]
inner = torch.optim.AdamW(model.parameters())
outer = torch.optim.SGD(agreed, lr=0.7, momentum=0.9, nesterov=True)
tally = Tally(dist.get_rank())


@torch.no_grad()
def agree():
    for common, own in zip(agreed, model.parameters(), strict=True):
        common.grad = (common - own) / dist.get_world_size()
        dist.all_reduce(common.grad)
    outer.step()
    for common, own in zip(agreed, model.parameters(), strict=True):
        own.copy_(common)


for texts, targets in own_batches(options.steps, dist.get_rank(), dist.get_world_size()):
    loss_of(model(texts), targets).backward()
    inner.step()
    inner.zero_grad()
    tally.step(len(texts))
    if tally.steps % options.inner_steps == 0:
        agree()
dist.barrier()
dist.destroy_process_group()
