"""Each test runs on this machine's real GPUs under `make test-gpu`, and on its CPU under `make test`."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

JOB_PYTHON = os.environ.get("JOB_PYTHON") or sys.executable
SCRIPT = Path(__file__).with_name("timed_ddp.py")
GRADIENT_BYTES = {"cuda": 4 * 4 * (4096 + 1) * 4096, "cpu": 4 * 4 * (512 + 1) * 512}


@dataclass(frozen=True)
class Device:
    name: str
    backend: str
    ranks: int
    gpus: tuple[str, ...] = ()
    python: str = sys.executable

    @property
    def flags(self):
        return "--gpus", ",".join(self.gpus) or "none", "--nproc", self.ranks


def ask_nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        pytest.skip(f"nvidia-smi finds no usable GPU: {(done.stdout + done.stderr).strip()}")
    return [line.split(", ") for line in done.stdout.splitlines()]


@pytest.fixture(scope="session")
def cards():
    """The index, UUID, MIG mode and name of each GPU."""
    if not shutil.which("nvidia-smi"):
        pytest.skip("this machine has no GPU: nvidia-smi is not installed")
    return ask_nvidia_smi("--query-gpu=index,uuid,mig.mode.current,name")


@pytest.fixture(scope="session")
def cuda(cards):
    """One or two idle GPUs, of those that CUDA_VISIBLE_DEVICES allows."""
    taken = {uuid for (uuid,) in ask_nvidia_smi("--query-compute-apps=gpu_uuid")}
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    idle = [
        index
        for index, uuid, mig, *_ in cards
        if uuid not in taken
        and mig != "Enabled"
        and (allowed is None or {index, uuid} & {*allowed.split(",")})
    ][:2]
    if not idle:
        pytest.skip("every GPU is in use, in MIG mode, or left out by CUDA_VISIBLE_DEVICES")
    tried = subprocess.run(
        [JOB_PYTHON, "-c", "import torch; torch.cuda.init()"], capture_output=True, text=True, timeout=300
    )
    if tried.returncode:  # a skip would pass for a success, on the one machine that could have told
        pytest.fail(
            f"there is a GPU, but torch in {JOB_PYTHON} cannot use it. Name a Python with a CUDA build of "
            f"torch, as in `make test-gpu JOB_PYTHON=$(which python)`.\n{tried.stderr[-500:]}",
            pytrace=False,
        )
    return Device("cuda", "nccl", len(idle), tuple(idle), JOB_PYTHON)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else Device("cpu", "gloo", 2)
