"""A mixture of experts: each rank has one, and tokens travel to it and back by all-to-all."""

import torch
import torch.distributed as dist
from tally import Tally, parser
from torch.distributed.nn.functional import all_to_all_single

TOKENS, WIDTH = 4096, 64

options = parser.parse_args()
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
expert = torch.nn.Linear(WIDTH, WIDTH)
optimizer = torch.optim.SGD(expert.parameters(), lr=0.01)
tally = Tally(dist.get_rank())

for _ in range(options.steps):
    tokens = torch.randn(TOKENS, WIDTH)
    answers = expert(all_to_all_single(torch.empty_like(tokens), tokens))
    (all_to_all_single(torch.empty_like(answers), answers) - tokens).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    tally.step(TOKENS)
dist.destroy_process_group()
