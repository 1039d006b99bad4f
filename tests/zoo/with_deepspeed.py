"""DeepSpeed with ZeRO stage 1, and two batches to an update. Its own launcher starts it."""

import deepspeed
import torch
import torch.distributed as dist
from language_model import BATCH, loss_of, make_model, own_batches
from tally import Tally, parser

PARTS = 2
CONFIG = {
    "train_micro_batch_size_per_gpu": BATCH // PARTS,
    "gradient_accumulation_steps": PARTS,
    "zero_optimization": {"stage": 1, "reduce_bucket_size": 1_000_000},
}

parser.add_argument("--local_rank", type=int, help="passed by the launcher")
options = parser.parse_args()
deepspeed.init_distributed("gloo")
model = make_model()
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=CONFIG)
tally = Tally(dist.get_rank())

samples = 0
for texts, targets in own_batches(
    options.steps * PARTS, dist.get_rank(), dist.get_world_size(), BATCH // PARTS
):
    engine.backward(loss_of(engine(texts), targets))
    engine.step()
    samples += len(texts)
    if engine.global_steps > tally.steps:
        tally.step(samples)
        samples = 0
dist.destroy_process_group()
