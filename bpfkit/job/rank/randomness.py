"""The random generators that decide a job's batches and its dropout, as JSON."""

from __future__ import annotations

import random
import sys
from typing import Any, Dict

from bpfkit.job.rank.clock import active_cuda

States = Dict[str, Any]  # by generator, each in the form that its own library gives


def capture(loader: object) -> States:
    state: States = {"python": random.getstate()}
    numpy = sys.modules.get("numpy")
    if numpy:
        kind, keys, *rest = numpy.random.get_state()
        state["numpy"] = [kind, keys.tolist(), *rest]
    for name, generator in _torch_generators(loader).items():
        state[name] = bytes(generator.get_state().tolist()).hex()
    return state


def restore(loader: object, state: States) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    numpy = sys.modules.get("numpy")
    if numpy and "numpy" in state:
        numpy.random.set_state(tuple(state["numpy"]))
    for name, generator in _torch_generators(loader).items():
        if name in state:
            torch = sys.modules["torch"]
            generator.set_state(
                torch.tensor(list(bytes.fromhex(state[name])), dtype=torch.uint8, device="cpu")
            )


def _device_in_use(cuda: Any) -> int:
    """Find the GPU that holds the model. A script may use cuda:1 and never make that current."""
    devices: list[int] = [cuda.current_device(), *range(cuda.device_count())]
    return next(filter(cuda.memory_reserved, devices), devices[0])


def _torch_generators(loader: object) -> dict[str, Any]:
    torch = sys.modules.get("torch")
    cuda = active_cuda()
    if torch is None:
        return {}
    generators = {
        "torch": torch.default_generator,
        "cuda": cuda.default_generators[_device_in_use(cuda)] if cuda else None,
        "loader": getattr(loader, "generator", None),
        "sampler": getattr(getattr(loader, "sampler", None), "generator", None),
    }
    return {name: value for name, value in generators.items() if isinstance(value, torch.Generator)}
