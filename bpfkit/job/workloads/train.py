"""Data-parallel training of a small model on generated data: gloo on CPUs, NCCL on GPUs."""

from __future__ import annotations

import argparse
import array
import hashlib
import sys
import time
from pathlib import Path
from typing import Any

from bpfkit.job.rank.metric_log import log
from bpfkit.job.rank.stepping import steps
from bpfkit.job.workloads.common import (
    join_torch_group,
    report,
    require,
    setting_up,
    step_numbers,
    training_options,
)


def parse_options() -> argparse.Namespace:
    parser = training_options(__doc__)
    parser.add_argument("--model", choices=["mlp", "transformer"], default="mlp")
    return parser.parse_args()


def train(options: argparse.Namespace) -> None:
    from bpfkit.job.workloads import torch_models

    torch = require("torch")
    device, rank, world_size = join_torch_group()
    torch.manual_seed(options.seed)
    task = getattr(torch_models, options.model)(options.width, options.layers, options.batch_size)
    model = task.model.to(device)
    with setting_up():  # these import as much of torch again
        parallel = torch.nn.parallel.DistributedDataParallel(model) if world_size > 1 else model
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    gradient_bytes = sum(weight.numel() * weight.element_size() for weight in model.parameters())
    report(
        f"rank {rank} of {world_size} on {device}: {options.model}, "
        f"{gradient_bytes} bytes of gradients ({gradient_bytes / 1e6:.1f} MB) a step"
    )

    def save(folder: Path) -> None:
        if rank == 0:
            torch.save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, folder / "train.pt"
            )

    def load(folder: Path) -> None:
        state = torch.load(folder / "train.pt", map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    generator = torch.Generator()
    step = 0
    try:
        for step in steps(
            step_numbers(options.steps), samples=task.batch_size, checkpoint=save, restore=load
        ):
            generator.manual_seed(hash((options.seed, step, rank)))
            inputs, classes = (tensor.to(device, non_blocking=True) for tensor in task.batch(generator))
            if rank == options.slow_rank:
                with torch.profiler.record_function("slowed on purpose"):
                    time.sleep(options.slow_ms / 1000)
            loss = torch.nn.functional.cross_entropy(parallel(inputs).flatten(0, -2), classes.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step == 1 or step % options.log_every == 0:
                report(f"step {step} loss {loss.item():.4f}")
                log(loss=loss)
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit:  # --steps, or a preemption
        report(f"weights after step {step}: {fingerprint(model)}")
        raise
    report(f"weights after step {step}: {fingerprint(model)}")
    if world_size > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def fingerprint(model: Any) -> str:
    """Digest the weights, so that two runs can be seen to have the same."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        for part in weight.detach().flatten().split(1 << 16):
            digest.update(array.array("f", part.tolist()))
    return digest.hexdigest()[:16]


if __name__ == "__main__":
    train(parse_options())
