"""The sample torch models, each with a task that it can learn from generated data."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from bpfkit.job.workloads.common import require

torch = require("torch")

FEATURES = 32
CLASSES = 10
VOCABULARY = 64
SEQUENCE = 16
HEAD_WIDTH = 32


class Task(NamedTuple):
    model: Any
    batch: Callable[[Any], tuple[Any, Any]]  # from a random generator to inputs and their classes
    batch_size: int


def mlp(width: int | None, layers: int, batch_size: int | None) -> Task:
    """Learn the classes that a fixed random projection gives."""
    width = width or 1024
    size = batch_size or 192
    nn = torch.nn
    hidden = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(nn.Linear(FEATURES, width), nn.ReLU(), *hidden, nn.Linear(width, CLASSES))
    teacher = torch.randn(FEATURES, CLASSES)

    def batch(generator: Any) -> tuple[Any, Any]:
        inputs = torch.randn(size, FEATURES, generator=generator)
        return inputs, (inputs @ teacher).argmax(dim=1)

    return Task(model, batch, size)


def transformer(width: int | None, layers: int, batch_size: int | None) -> Task:
    """Learn a fixed substitution of tokens."""
    width = width or 288
    size = batch_size or 8
    nn = torch.nn
    heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
    blocks = [nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True) for _ in range(layers)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))
    substitution = torch.randperm(VOCABULARY)

    def batch(generator: Any) -> tuple[Any, Any]:
        tokens = torch.randint(VOCABULARY, (size, SEQUENCE), generator=generator)
        return tokens, substitution[tokens]

    return Task(model, batch, size)
