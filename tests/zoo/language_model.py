"""The model that most of the zoo trains, with 1.7 MB of gradients, and its data."""

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WORDS = 128
LENGTH = 32
WIDTH = 128
HIDDEN = 384  # 2, 3 and 4 ranks can split it evenly
BLOCKS = 4
BATCH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH)

    def forward(self, hidden):
        return hidden + self.down(self.up(self.norm(hidden)).relu())


def make_model():
    """Every rank gets the same weights. The blocks are `model[1:-1]`."""
    torch.manual_seed(0)
    blocks = (Block() for _ in range(BLOCKS))
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))


def loss_of(scores, targets):
    return nn.functional.cross_entropy(scores.flatten(0, 1), targets.flatten())


def make_texts(count):
    texts = torch.randint(WORDS, (count, LENGTH), generator=torch.Generator().manual_seed(0))
    return TensorDataset(texts, (texts * 7 + 3) % WORDS)


def own_batches(count, rank, ranks, size=BATCH):
    """This rank's share of the texts."""
    texts = make_texts(count * size * ranks)
    return DataLoader(texts, batch_size=size, sampler=DistributedSampler(texts, ranks, rank))


def shared_batches(count, size=BATCH):
    """The same batches on every rank."""
    return DataLoader(make_texts(count * size), batch_size=size)
