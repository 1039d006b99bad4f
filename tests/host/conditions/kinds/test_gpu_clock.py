from xml.etree import ElementTree

import pytest

from bpfkit.errors import BadInput
from bpfkit.host import nvidia
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.host.tools import Output
from tests.harness.shapes import gpu

CLOCK = KINDS["gpu_clock"]
LOCK = {"gpu": 0, "value": 1200, "memory_mhz": 1215, "method": "lock"}
APPLICATION = LOCK | {"method": "application"}

FRESH = gpu(application_mhz=1095, default_mhz=1095)
SET = gpu(application_mhz=1200, default_mhz=1095, clock_mhz=1200)
SOMEBODYS = gpu(application_mhz=900, default_mhz=1095)
WITHOUT_APPLICATION_CLOCKS = gpu(application_mhz=None, application_memory_mhz=None)


@pytest.mark.parametrize(
    ("setting", "state", "commands"),
    [
        (LOCK, FRESH, ["nvidia-smi -i GPU-0 -lgc 1200,1200"]),
        (LOCK, SET, ["nvidia-smi -i GPU-0 -lgc 1200,1200"]),  # no query shows a lock
        (LOCK, SOMEBODYS, ["nvidia-smi -i GPU-0 -lgc 1200,1200"]),
        (APPLICATION, FRESH, ["nvidia-smi -i GPU-0 -ac 1215,1200"]),
        (APPLICATION, SET, []),
        (APPLICATION, SOMEBODYS, ["nvidia-smi -i GPU-0 -ac 1215,1200"]),
    ],
)
def test_plan(setting, state, commands):
    assert list(map(str, CLOCK.plan("GPU-0", state, setting))) == commands


@pytest.mark.parametrize(
    ("setting", "before", "now", "commands"),
    [
        (LOCK, FRESH, FRESH, ["nvidia-smi -i GPU-0 -rgc"]),
        (LOCK, SOMEBODYS, SOMEBODYS, ["nvidia-smi -i GPU-0 -rgc"]),
        (APPLICATION, FRESH, FRESH, []),
        (APPLICATION, FRESH, SET, ["nvidia-smi -i GPU-0 -rac"]),
        (APPLICATION, FRESH, SOMEBODYS, ["nvidia-smi -i GPU-0 -rac"]),
        (APPLICATION, SOMEBODYS, SET, ["nvidia-smi -i GPU-0 -ac 1215,900"]),
        (APPLICATION, WITHOUT_APPLICATION_CLOCKS, SET, []),
    ],
)
def test_plan_undo(setting, before, now, commands):
    original = CLOCK.way_back("GPU-0", before)
    assert list(map(str, CLOCK.plan_undo("GPU-0", now, setting, original))) == commands


@pytest.mark.parametrize(
    ("name", "nearest"), [("v100s-pciex2_460", "997 or 1005"), ("geforce-rtx3090_525", "990 or 1005")]
)
def test_nearest_clocks_of_recorded_cards(recorded, monkeypatch, name, nearest):
    card = ElementTree.fromstring(recorded(f"nvidia-smi/{name}.xml")).find("gpu")
    table = "".join(
        f"{memory.findtext('value')}, {graphics.text}\n"
        for memory in card.iter("supported_mem_clock")
        for graphics in memory.iter("supported_graphics_clock")
    )
    monkeypatch.setattr(nvidia, "_smi", lambda _: Output(0, table, ""))
    with pytest.raises(BadInput, match=f"try {nearest}$"):
        CLOCK.setting_for(gpu(name=name), 1000)
