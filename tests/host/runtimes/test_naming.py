"""How images and GPUs are named to Podman and Apptainer."""

import pytest

from bpfkit.common import image_names
from bpfkit.errors import Problem
from bpfkit.host.jobs.spec import job_on
from bpfkit.host.runtimes import RUNTIMES, _cdi, _sif

SPEC = """
cdiVersion: 0.5.0
containerEdits:
  hooks:
  - hookName: createContainer
devices:
- containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
  name: "0"
- name: all
kind: nvidia.com/gpu
"""
GPU = {"index": 0, "uuid": "GPU-5b"}


@pytest.mark.parametrize(
    ("typed", "sent", "runtime"),
    [
        ("torch.sif", "/work/torch.sif", "apptainer"),
        ("../a b/box", "/a b/box", "apptainer"),
        ("box/", "/work/box", "apptainer"),
        ("~/torch.sif", "~/torch.sif", "apptainer"),
        ("docker-archive:t.tar", "docker-archive:/work/t.tar", "apptainer"),
        ("oras://localhost/torch.sif", "oras://localhost/torch.sif", "apptainer"),
        ("pytorch/pytorch:2.7", "pytorch/pytorch:2.7", "docker"),
        ("localhost:5000/torch", "localhost:5000/torch", "docker"),
    ],
)
def test_a_path_starts_from_the_users_folder_and_means_apptainer(typed, sent, runtime):
    assert image_names.from_folder(typed, "/work") == sent
    assert job_on({"name": "h"}, {"image": sent}).runtime == runtime


def test_a_short_name_means_what_it_does_to_docker():
    assert _sif.pull_command("apptainer", "a/b:1", "f")[-1] == "docker://a/b:1"
    names = ["b:1", "a/b:1", "localhost/b", "localhost:5000/b"]
    assert list(map(RUNTIMES["podman"].full_name, names)) == ["docker.io/b:1", "docker.io/a/b:1", *names[2:]]


def test_an_index_serves_only_where_it_cannot_mean_another_gpu():
    known = _cdi.names_in(SPEC)
    assert (known, _cdi.names_in(SPEC.replace("nvidia.com", "amd.com"))) == (["0", "all"], [])
    assert _cdi.devices([GPU], known, may_be_renumbered=False) == ["nvidia.com/gpu=0"]
    assert _cdi.devices([GPU], [*known, "GPU-5b"], may_be_renumbered=True) == ["nvidia.com/gpu=GPU-5b"]
    for names, renumbered in ((known, True), ([*known, "GPU-replaced"], False)):
        with pytest.raises(Problem, match="lacks the GPU GPU-5b"):
            _cdi.devices([GPU], names, may_be_renumbered=renumbered)
