"""Trains a small language model by one of three methods, and logs its loss on unseen text.

The text comes from a random Markov chain, so nothing is downloaded. A loss of 4.16 is blind guessing.
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import bpfkit

WORDS, WIDTH, HIDDEN = 64, 64, 512
BATCH = 64
EVALUATE_EVERY = 10  # steps; DiLoCo's sites agree just as often, so all methods are judged on a common model


def make_chain() -> torch.Tensor:
    """Give, for each word, the chances of the next."""
    return (3 * torch.randn(WORDS, WORDS, generator=torch.Generator().manual_seed(0))).softmax(-1)


def draw(chain: torch.Tensor, count: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    words = torch.randint(WORDS, (count,), generator=generator)
    return words, torch.multinomial(chain[words], 1, generator=generator).squeeze(1)


def make_model(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    hidden = [nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()]
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *hidden, nn.Linear(HIDDEN, WORDS))


class Diloco:
    """Each rank trains alone. Now and then, an outer optimizer applies the mean of their progress."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.agreed = nn.utils.parameters_to_vector(model.parameters()).detach()
        self.outer = torch.optim.SGD([self.agreed], lr=0.7, momentum=0.5, nesterov=True)

    @torch.no_grad()
    def agree(self) -> None:
        own = nn.utils.parameters_to_vector(self.model.parameters())
        self.agreed.grad = (self.agreed - own) / dist.get_world_size()
        dist.all_reduce(self.agreed.grad)
        self.outer.step()
        nn.utils.vector_to_parameters(self.agreed.clone(), self.model.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["ddp", "powersgd", "diloco"], default="ddp")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and of the batches")
    args = parser.parse_args()
    dist.init_process_group("gloo")

    model = trained = make_model(args.seed)
    diloco = Diloco(model) if args.method == "diloco" else None
    if not diloco:
        # One bucket, because on gloo the hook's collectives for two buckets can start in either order.
        trained = DistributedDataParallel(model, bucket_cap_mb=100)
    if args.method == "powersgd":
        state = PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)
        trained.register_comm_hook(state, powerSGD_hook)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4)

    chain = make_chain()
    own_text = torch.Generator().manual_seed(1000 * (args.seed + 1) + dist.get_rank())
    for _ in range(30):
        # What happens between two such loops is no part of a step's time.
        for step in bpfkit.steps(range(1, EVALUATE_EVERY + 1), samples=BATCH):
            words, following = draw(chain, BATCH, own_text)
            nn.functional.cross_entropy(trained(words), following).backward()
            optimizer.step()
            optimizer.zero_grad()
            if diloco and step == EVALUATE_EVERY:
                diloco.agree()
        if dist.get_rank() == 0:
            with torch.no_grad():  # the chain is known, so this is the exact mean over all text
                bpfkit.log(loss=nn.functional.cross_entropy(model(torch.arange(WORDS)), chain))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
