"""What the sample jobs share."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from contextlib import contextmanager
from typing import Any, Iterator

DEFAULT_STEPS = 2000


@contextmanager
def setting_up() -> Iterator[None]:
    """Keep the garbage collector away from what is made in this block, all of which stays.

    Searching it for garbage takes a third of a start, and later stalls steps.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_collecting:
            gc.enable()


def require(framework: str) -> Any:
    try:
        with setting_up():
            return importlib.import_module(framework)
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        sys.exit(
            f"This sample job needs {framework}, and {sys.executable} has none. "
            f"Use an image that has it, or `pip install {framework}`."
        )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def training_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--steps", type=positive, help=f"default: bpfkit's --steps, and without that {DEFAULT_STEPS}"
    )
    parser.add_argument("--width", type=positive, help="of a layer")
    parser.add_argument("--layers", type=positive, default=2)
    parser.add_argument("--batch-size", type=positive, help="samples per rank and step")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log-every", type=positive, default=10, metavar="STEPS")
    parser.add_argument("--slow-rank", type=int, metavar="RANK", help="make this rank a straggler")
    parser.add_argument("--slow-ms", type=positive, default=50, help="its delay in each step (default: 50)")
    return parser


def step_numbers(asked: int | None) -> range:
    if asked is None and ("BPFKIT_STEPS" in os.environ or "BPFKIT_BACKGROUND" in os.environ):
        return range(1, sys.maxsize)  # bpfkit ends the job
    return range(1, (asked or DEFAULT_STEPS) + 1)


def report(line: str) -> None:
    sys.stdout.write(f"{line}\n")  # one write, because ranks may share a log
    sys.stdout.flush()


def join_torch_group() -> tuple[Any, int, int]:
    """Join the other ranks, if any. Returns this rank's device, its rank and the world size."""
    torch = require("torch")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return device, 0, 1
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, torch.distributed.get_rank(), torch.distributed.get_world_size()
