import shlex

import pytest

from bpfkit.job.launcher.launcher_options import recognise, why_hosts_cannot_meet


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


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ("--standalone train.py", "--standalone"),
        ("--nproc_per_node 8 --standalone --nnodes 1 -m train", "--standalone --nnodes=1"),
        ("--rdzv_backend=c10d --rdzv_endpoint localhost:0 train.py", "--rdzv-endpoint=localhost:0"),
        ("--master-addr=127.0.0.1 train.py", "--master-addr=127.0.0.1"),
        ("--nnodes=2 train.py --standalone", None),
        ("-m train --master_addr localhost", None),
    ],
)
def test_torchruns_options_for_one_machine_are_refused_on_several(options, culprit):
    command = ["nice", "torchrun", *options.split()]
    said = why_hosts_cannot_meet(command, 2, may_stay_apart=False)
    assert f"`{culprit}`" in said if culprit else said is None
    assert why_hosts_cannot_meet(command, 1, may_stay_apart=False) is None


def test_hosts_that_may_stay_apart_must_not_wait_for_each_other():
    assert not why_hosts_cannot_meet(
        ["torchrun", "--standalone", "--nnodes=1", "a.py"], 2, may_stay_apart=True
    )
    assert why_hosts_cannot_meet(["torchrun", "--standalone", "a.py"], 2, may_stay_apart=True)
