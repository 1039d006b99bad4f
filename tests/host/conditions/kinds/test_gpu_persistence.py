import pytest

from bpfkit.host.conditions.kinds import KINDS
from tests.harness.shapes import gpu

PERSISTENCE = KINDS["gpu_persistence"]
SETTING = {"gpu": 0, "value": 1}


@pytest.mark.parametrize(
    ("now", "commands"), [("Disabled", ["nvidia-smi -i GPU-0 -pm 1"]), ("Enabled", []), ("[N/A]", [])]
)
def test_plan(now, commands):
    assert list(map(str, PERSISTENCE.plan("GPU-0", gpu(persistence=now), SETTING))) == commands


@pytest.mark.parametrize(
    ("before", "now", "commands"),
    [
        ("Disabled", "Disabled", []),
        ("Disabled", "Enabled", ["nvidia-smi -i GPU-0 -pm 0"]),
        ("Enabled", "Enabled", []),
        ("Enabled", "Disabled", []),
    ],
    ids=["fresh", "set", "on before", "turned off by somebody"],
)
def test_plan_undo(before, now, commands):
    original = PERSISTENCE.way_back("GPU-0", gpu(persistence=before))
    assert list(map(str, PERSISTENCE.plan_undo("GPU-0", gpu(persistence=now), SETTING, original))) == commands
