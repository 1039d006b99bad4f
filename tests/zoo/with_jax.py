"""Data parallelism in JAX, on an MLP with 1.4 MB of gradients."""

import os
from itertools import pairwise

import jax
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tally import Tally, parser

WIDTHS = [64, 384, 384, 384, 64]
BATCH = 512

options = parser.parse_args()
# The coordinator's address comes from JAX_COORDINATOR_ADDRESS.
jax.distributed.initialize(num_processes=int(os.environ["WORLD_SIZE"]), process_id=int(os.environ["RANK"]))
mesh = Mesh(numpy.array(jax.devices()), ("data",))
split, copied = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())


def loss_of(weights, points):
    hidden = points
    for weight in weights:
        hidden = jax.numpy.tanh(hidden @ weight)
    return ((hidden - points) ** 2).mean()


@jax.jit(out_shardings=copied)
def update(weights, points):
    return jax.tree.map(
        lambda weight, slope: weight - 0.1 * slope, weights, jax.grad(loss_of)(weights, points)
    )


random = numpy.random.default_rng(0)
weights = [random.standard_normal(shape, "float32") / shape[0] ** 0.5 for shape in pairwise(WIDTHS)]
weights = jax.make_array_from_process_local_data(copied, weights)
random = numpy.random.default_rng(1 + jax.process_index())
tally = Tally(jax.process_index())

for _ in range(options.steps):
    points = random.standard_normal((BATCH, WIDTHS[0]), "float32")
    weights = jax.block_until_ready(update(weights, jax.make_array_from_process_local_data(split, points)))
    tally.step(len(points))
