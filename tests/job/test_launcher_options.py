import shlex

import pytest

from bpfkit.job.launcher_options import recognise


@pytest.mark.parametrize(
    "wrapper",
    [
        "",
        "nice",
        "/usr/bin/nice -n 5",
        "numactl --cpunodebind=0 -m 0,1",
        "numactl -i all",
        "taskset -c 0-3",
        "timeout -s INT 2h",
        "conda run --no-capture-output -n ds",
        "uv run --no-sync --with deepspeed",
        "env -u A 'B=x y' stdbuf -oL nice -10 micromamba run -p /envs/ml",
    ],
)
@pytest.mark.parametrize(
    ("command", "launcher"),
    [
        ("torchrun", "torchrun"),
        ("python -u -m torch.distributed.run", "torchrun"),
        ("accelerate launch", "accelerate"),
        ("python train.py --launcher deepspeed", None),
        ("python -m train ds", None),
    ],
)
def test_a_wrapper_hides_no_launcher_and_makes_none_up(wrapper, command, launcher):
    words = shlex.split(f"{wrapper} {command}")
    assert recognise([*words, "last.py"]) == (launcher, len(words) if launcher else 0)


def test_a_module_that_uv_runs():
    assert recognise(["uv", "run", "-m", "torch.distributed.run", "train.py"]) == ("torchrun", 4)
