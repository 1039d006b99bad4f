"""Data-parallel training of a small MLP on generated data, in JAX."""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any

from bpfkit.job.rank.jax_cluster import init_jax
from bpfkit.job.rank.stepping import steps
from bpfkit.job.workloads.common import report, require, step_numbers, training_options

FEATURES = 32
CLASSES = 10
LEARNING_RATE = 0.02


def train(options: argparse.Namespace) -> None:
    jax = require("jax")
    numpy = require("numpy")
    init_jax()
    rank = jax.process_index()
    world_size = jax.process_count()
    mesh = jax.sharding.Mesh(numpy.array(jax.devices()), ("data",))
    split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    copied = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

    def spread(local: Any, sharding: Any = split) -> Any:
        return jax.make_array_from_process_local_data(sharding, local)

    devices = jax.local_device_count()
    total = int(jax.jit(jax.numpy.sum, out_shardings=copied)(spread(numpy.full(devices, rank + 1))))
    expected = sum(device.process_index + 1 for device in jax.devices())
    if total != expected:
        sys.exit(f"rank {rank} of {world_size}: all-reduce WRONG, {total} and not {expected}")
    report(f"rank {rank} of {world_size}: all-reduce correct")

    random = numpy.random.default_rng(options.seed)
    teacher = random.standard_normal((FEATURES, CLASSES), dtype="float32")
    hidden = [options.width or 1024] * (options.layers + 1)
    widths = [FEATURES, *hidden, CLASSES]
    weights = [
        spread(random.standard_normal(shape, dtype="float32") * (2 / shape[0]) ** 0.5, copied)
        for shape in zip(widths, widths[1:])
    ]
    gradient_bytes = sum(weight.nbytes for weight in weights)
    report(f"{gradient_bytes} bytes of gradients ({gradient_bytes / 1e6:.1f} MB) a step")

    def loss_of(weights: list[Any], inputs: Any, classes: Any) -> Any:
        for weight in weights[:-1]:
            inputs = jax.nn.relu(inputs @ weight)
        scores = jax.nn.log_softmax(inputs @ weights[-1])
        return -(scores * jax.nn.one_hot(classes, CLASSES)).sum(axis=1).mean()

    def update(weights: list[Any], inputs: Any, classes: Any) -> tuple[list[Any], Any]:
        loss, gradients = jax.value_and_grad(loss_of)(weights, inputs, classes)
        return [weight - LEARNING_RATE * gradient for weight, gradient in zip(weights, gradients)], loss

    compiled = jax.jit(update, out_shardings=copied)
    batch_size = options.batch_size or 128 * devices
    for step in steps(step_numbers(options.steps), samples=batch_size):
        random = numpy.random.default_rng([options.seed, step, rank])
        inputs = random.standard_normal((batch_size, FEATURES), dtype="float32")
        if rank == options.slow_rank:
            time.sleep(options.slow_ms / 1000)
        results = compiled(weights, spread(inputs), spread((inputs @ teacher).argmax(axis=1)))
        weights, loss = jax.block_until_ready(results)  # or the step's time would be that of its dispatch
        if step == 1 or step % options.log_every == 0:
            report(f"step {step} loss {float(loss):.4f}")


if __name__ == "__main__":
    train(training_options(__doc__).parse_args())
