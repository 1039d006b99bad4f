import re
import time

import pytest

from bpfkit.errors import Problem
from bpfkit.host import nvidia
from bpfkit.host.tools import Output
from tests.harness import STANDINS


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("h100_590_load", {"max_clock_mhz": 1980, "power_limit_w": 700, "application_mhz": None}),
        ("h100_590_idle", {"name": "NVIDIA H100 80GB HBM3", "utilization_pct": 0, "throttle": []}),
        ("h100-mig_590_idle", {"utilization_pct": None, "driver": "590.48.01", "mig": "Enabled"}),
        ("geforce-rtx4080s_595_load", {"default_mhz": None, "driver": "595.71.05"}),
        ("geforce-rtx2080s_465_idle", {"application_mhz": None, "index": 0}),
    ],
)
def test_recorded_gpus(recorded, name, expected):
    def short(field):
        for long, brief in (("current.", ""), ("graphics", "gr"), (".memory", ".mem"), ("event", "throttle")):
            field = field.replace(long, brief)
        return field.split()[0]

    header, row = (line.split(", ") for line in recorded(f"nvidia-smi/{name}.csv").splitlines()[:2])
    cells = dict(zip(map(short, header), row, strict=True))
    found = nvidia.parse_gpu([cells[field] for field in nvidia.FIELDS.values()])
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "flag", "code", "complaint"),
    [
        ("lgc_ok", "-lgc", 0, None),
        ("ac_ok", "-ac", 0, None),
        ("pl_ok", "-pl", 0, None),
        ("pm_already", "-pm", 0, None),
        ("ac_bad_pair", "-ac", 0, "changed nothing"),
        ("ac_deprecated", "-ac", 0, "changed nothing.*deprecated"),
        ("lgc_unsupported", "-lgc", 0, "changed nothing"),
        ("lgc_no_permission", "-lgc", 4, "refused"),
        ("pl_out_of_range", "-pl", 0, "between 100.00 W and 242.00 W"),
        ("driver_mismatch", "-lgc", 18, "differ in version"),
        ("gpu_lost_new", "-rgc", 0, "GPU 0000:4B:00.0 is lost"),
        ("gpu_lost_old", "-rgc", 255, "GPU 0000:07:00.0 is lost"),
        ("bad_field", "-rgc", 2, "not a valid field"),
    ],
)
def test_recorded_messages(recorded, monkeypatch, name, flag, code, complaint):
    monkeypatch.setattr(
        nvidia, "_smi", lambda _: Output(code, recorded(f"nvidia-smi/messages/{name}.txt"), "")
    )
    try:
        said = nvidia.change([flag])
    except Problem as problem:
        said = str(problem)
    assert re.search(complaint, said) if complaint else said is None


def test_a_hung_nvidia_smi_is_named_and_not_asked_again_at_once(monkeypatch, tmp_path):
    (tmp_path / "state").write_text('{"fault": "hang"}')
    monkeypatch.setenv("PATH", str(STANDINS), prepend=":")
    monkeypatch.setenv("NVIDIA_SMI_STATE", str(tmp_path / "state"))
    monkeypatch.setattr(nvidia, "TIMEOUT_S", 0.5)
    monkeypatch.setattr(nvidia, "_hung_at", None)
    with pytest.raises(Problem, match="nvidia-smi hung"):
        nvidia.gpus()
    monkeypatch.setattr(nvidia, "TIMEOUT_S", 600)
    (tmp_path / "state").write_text('{"gpus": [{}]}')
    with pytest.raises(Problem, match="nvidia-smi hung"):
        nvidia.gpus()


def test_throttled_time_is_read_where_the_driver_counts_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(STANDINS), prepend=":")
    monkeypatch.setenv("NVIDIA_SMI_STATE", str(tmp_path / "state"))
    (tmp_path / "state").write_text('{"gpus": [{}, {"capped_share": 0.5}]}')
    before = time.monotonic()
    throttled = [seconds for _, seconds in nvidia.gpus_with_throttled_s()]
    assert throttled[0] == 0
    assert before / 2 <= throttled[1] <= time.monotonic() / 2
    (tmp_path / "state").write_text('{"driver": "535.104.05", "gpus": [{"capped_share": 0.5}]}')
    with pytest.raises(nvidia.UnknownField):
        nvidia.gpus_with_throttled_s()


def test_a_real_driver_has_the_throttle_counters(recorded):
    assert set(nvidia._THROTTLE_COUNTERS) <= set(recorded("nvidia-smi/h100_590.fields").strip().split(","))
