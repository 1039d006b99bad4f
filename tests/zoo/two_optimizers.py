"""A GAN under DDP. A step updates both networks, and the critic sees a batch's worth of samples thrice."""

import torch
import torch.distributed as dist
from tally import Tally, parser
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader, DistributedSampler

FEATURES = 64
WIDTH = 384
BATCH = 256


def network(outputs):
    layers = [nn.Linear(FEATURES, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(WIDTH, outputs)))
    return model, torch.optim.Adam(model.parameters(), lr=2e-4)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


options = parser.parse_args()
dist.init_process_group("gloo")
torch.manual_seed(0)
points = torch.randn(options.steps * BATCH * dist.get_world_size(), FEATURES).tanh()
generator, generator_optimizer = network(FEATURES)
critic, critic_optimizer = network(1)
torch.manual_seed(1 + dist.get_rank())
tally = Tally(dist.get_rank())

for real in DataLoader(points, batch_size=BATCH, sampler=DistributedSampler(points)):
    fake = generator(torch.randn_like(real))
    of_real, of_fake = critic(torch.cat([real, fake.detach()])).chunk(2)
    update(critic_optimizer, softplus(-of_real).mean() + softplus(of_fake).mean())
    update(generator_optimizer, softplus(-critic(fake)).mean())
    tally.step(len(real))
dist.destroy_process_group()
