"""Which GPUs a step has, under the ways in which sites configure Slurm."""

import json

import pytest

from bpfkit.errors import BadInput
from bpfkit.host import nvidia, slurm_step
from tests.harness import STANDINS


@pytest.fixture(autouse=True)
def _four_gpus(tmp_path, monkeypatch):
    (tmp_path / "state.json").write_text(json.dumps({"gpus": [{}] * 4}))
    monkeypatch.setenv("PATH", str(STANDINS), prepend=":")
    monkeypatch.setenv("NVIDIA_SMI_STATE", str(tmp_path / "state.json"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("variable", "value", "gpus"),
    [
        ("CUDA_VISIBLE_DEVICES", "1,3", [1, 3]),
        ("CUDA_VISIBLE_DEVICES", "GPU-00000003-0000-0000-0000-000000000000,GPU-00000001", [3, 1]),
        ("CUDA_VISIBLE_DEVICES", "NoDevFiles", []),
        ("SLURM_GPUS_ON_NODE", "4", [0, 1, 2, 3]),
        ("SLURM_GPUS_ON_NODE", "0", []),
    ],
)
def test_gpus_are_found_however_slurm_names_them(monkeypatch, variable, value, gpus):
    monkeypatch.setenv(variable, value)
    assert slurm_step.gpus_of_the_step() == gpus


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CUDA_VISIBLE_DEVICES", "GPU-ffff", "not one GPU of this host"),
        ("CUDA_VISIBLE_DEVICES", "GPU-0000000", "not one GPU of this host"),
        ("CUDA_VISIBLE_DEVICES", "MIG-5b", "MIG slices"),
        ("SLURM_GPUS_ON_NODE", "2", "without naming them"),
    ],
)
def test_gpus_that_cannot_be_told_are_refused(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BadInput, match=cause):
        slurm_step.gpus_of_the_step()


def test_a_job_whose_gpus_do_not_show_is_not_taken_for_one_without_any(monkeypatch):
    monkeypatch.setattr(nvidia, "which", lambda name: None)
    with pytest.raises(BadInput, match="has 2 GPUs here, and nvidia-smi shows 0") as refusal:
        nvidia.chosen_gpus(None, {"job": 7, "gpus": [0, 1]})
    assert not isinstance(refusal.value, nvidia.NoGpu)
