"""A generated job's data. Each batch travels with its true count of samples, where bpfkit does not look."""

import itertools
import random
from collections import deque

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

LENGTH, FEATURES = 6, 4
BATCHES_IN_AN_EPOCH = 13
DRAW_MS = 0.2


class Texts(Dataset):
    def __init__(self, count, seed):
        self.rows = torch.randn(count, LENGTH, FEATURES, generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Stream(IterableDataset):
    def __init__(self, texts):
        self.texts = texts

    def __iter__(self):
        return iter(self.texts.rows)


COLLATORS = {
    "default": None,
    "mapping": lambda rows: {"text": torch.stack(rows), "name": "x"},
    "list": list,
    "packed": lambda rows: torch.cat(rows)[None],
    "time_first": lambda rows: torch.stack(rows, 1),
    "dropping": lambda rows: torch.stack([rows[0], *(row for row in rows[1:] if row[0, 0] < 0.8)]),
}


def samples_in(batch, collator):
    if collator == "mapping":
        return len(batch["text"])
    if collator == "packed":
        return batch.shape[1] // LENGTH
    return batch.shape[1] if collator == "time_first" else len(batch)


def make_loader(recipe, rank):
    size, kind, collate = recipe.batch, recipe.loader, COLLATORS[recipe.collator]
    count = size * BATCHES_IN_AN_EPOCH - (size // 2 if recipe.has_short_batch else 0)
    rank, ranks = (0, 1) if recipe.sharing in ("halves", "stages") else (rank, recipe.ranks)
    own, common = Texts(count, rank), Texts(count * ranks, 0)
    if kind in ("distributed", "workers", "cycled"):
        workers = {"num_workers": 1, "persistent_workers": True} if kind == "workers" else {}
        sampler = DistributedSampler(common, ranks, rank)
        loader = DataLoader(common, size, sampler=sampler, collate_fn=collate, **workers)
        return Kept(loader) if kind == "cycled" else loader
    if kind == "own_data":
        return DataLoader(own, size, collate_fn=collate)
    if kind == "own_shuffle":
        shuffler = torch.Generator().manual_seed(rank)
        return DataLoader(common, size, shuffle=True, generator=shuffler, collate_fn=collate)
    if kind == "uneven_sizes":
        sizes = random.Random(0).choices([size - 2, size, size + 2], k=BATCHES_IN_AN_EPOCH)
        indices = iter(range(rank, 10**6, ranks))
        batches = [[next(indices) % len(common) for _ in range(one)] for one in sizes]
        return DataLoader(common, batch_sampler=batches, collate_fn=collate)
    if kind == "stream":
        return DataLoader(Stream(own), size, collate_fn=collate)
    batches = [(collate or torch.stack)(list(rows)) for rows in own.rows.split(size)]
    return (
        DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)
        if kind == "prebatched"
        else batches
    )


class Kept:
    """Draws from a loader once, as `itertools.cycle` does."""

    def __init__(self, loader):
        self.loader, self.kept = loader, []

    def __iter__(self):
        self.kept = self.kept or list(self.loader)
        return iter(self.kept)


def batches_for(recipe, rank, clock):
    """Yield the batches that are trained on, for ever."""
    loader = make_loader(recipe, rank)

    def epoch():
        if recipe.waste == "peek":
            next(iter(loader))
        for number, batch in enumerate(loader):
            clock.train(DRAW_MS)
            if recipe.waste == "skip_at_start" and number < 5:
                continue
            if recipe.waste != "skip_every_third" or number % 3 != 1:
                yield batch

    epochs = (list(epoch()) * 2 if recipe.reuse == "two_epochs" else epoch() for _ in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    return _one_ahead(batches) if recipe.feeding == "one_ahead" else batches


def _one_ahead(batches):
    waiting = deque([next(batches)])
    for batch in batches:
        waiting.append(batch)
        yield waiting.popleft()
