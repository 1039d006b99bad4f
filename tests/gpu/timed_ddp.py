"""DDP that times itself, and between its two readings of the clock never waits for the GPU."""

import json
import os
import sys
import time

import torch
import torch.distributed as dist

WARMUP, STEPS = 5, 45

on_gpu = sys.argv[1] == "cuda"
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")

# On a GPU, running a step takes far longer than launching it, so a timer on the host would be wrong.
width, batch = (4096, 8192) if on_gpu else (512, 256)
layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))).to(device)
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
inputs = torch.randn(batch, width, device=device)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


began = train(WARMUP)
step_ms = 1000 * (train(STEPS - WARMUP) - began) / (STEPS - WARMUP)
print("own", json.dumps({"step_ms": step_ms, "steps": STEPS - WARMUP}), flush=True)
dist.destroy_process_group()
