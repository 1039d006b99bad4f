"""Check that an all-reduce reaches every rank and gives the right sum."""

from __future__ import annotations

import argparse
import sys
import time

from bpfkit.job.workloads.common import join_torch_group, positive, report, require


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=positive, default=1 << 20, help="32-bit numbers to sum")
    elements = parser.parse_args().elements
    torch = require("torch")
    device, rank, world_size = join_torch_group()

    # Different in every place and on every rank, so that a lost or a misplaced part changes the sum.
    pattern = torch.arange(elements, dtype=torch.int32, device=device) % 251 + 1
    values = pattern * (rank + 1)
    expected = pattern * (world_size * (world_size + 1) // 2)
    if world_size > 1:
        torch.distributed.barrier()
    started = time.perf_counter()
    if world_size > 1:
        torch.distributed.all_reduce(values)
    wrong = int((values != expected).sum())
    ms = (time.perf_counter() - started) * 1000

    outcome = f"WRONG in {wrong} of {elements} places" if wrong else "correct"
    backend = torch.distributed.get_backend() if world_size > 1 else "no backend"
    report(f"rank {rank} of {world_size}: all-reduce {outcome} ({backend}, {device}, {ms:.1f} ms)")
    if world_size > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
