import pytest

from bpfkit.host.conditions.kinds import KINDS
from tests.harness.shapes import gpu

POWER = KINDS["gpu_power"]
SETTING = {"gpu": 0, "value": 250}


@pytest.mark.parametrize(
    ("now_w", "commands"),
    [(400, ["nvidia-smi -i GPU-0 -pl 250"]), (250, []), (300, ["nvidia-smi -i GPU-0 -pl 250"])],
    ids=["fresh", "already set", "changed by somebody"],
)
def test_plan(now_w, commands):
    assert list(map(str, POWER.plan("GPU-0", gpu(power_limit_w=now_w), SETTING))) == commands


@pytest.mark.parametrize(
    ("before_w", "now_w", "commands"),
    [
        (400, 400, []),
        (400, 250, ["nvidia-smi -i GPU-0 -pl 400"]),
        (400, 300, ["nvidia-smi -i GPU-0 -pl 400"]),
        (312.5, 250, ["nvidia-smi -i GPU-0 -pl 312.5"]),
    ],
    ids=["fresh", "set", "changed by somebody", "somebody's before"],
)
def test_plan_undo(before_w, now_w, commands):
    original = POWER.way_back("GPU-0", gpu(power_limit_w=before_w))
    assert list(map(str, POWER.plan_undo("GPU-0", gpu(power_limit_w=now_w), SETTING, original))) == commands
