import re
from xml.etree import ElementTree

import pytest
from bpfkit.host.base import BadInput, Output, Problem

from bpfkit.host import network, nvidia, topology
from bpfkit.host.conditions import gpu, mlnx, tc
from bpfkit.host.jobs.data_path import parse_nccl_log
from tests.harness import GBIT, MBIT, STANDINS


@pytest.fixture
def recorded(shared_data):
    return lambda name: (shared_data / "tool-outputs" / name).read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("h100_590_load", {"max_clock_mhz": 1980, "power_limit_w": 700, "application_mhz": None}),
        ("h100_590_idle", {"name": "NVIDIA H100 80GB HBM3", "utilization_pct": 0, "throttle": []}),
        ("h100-mig_590_idle", {"utilization_pct": None, "driver": "590.48.01"}),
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
    [found] = nvidia.parse_gpus(", ".join(cells[field] for field in nvidia.FIELDS.values()))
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
        gpu.Clock()._setting({"uuid": "", "index": 0, "name": name}, 1000)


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


def test_bus_ids_as_sysfs_has_them():
    spellings = ["00000000:3B:00.0", "0000:3B:00.0", "0000000A:01:00.0"]
    assert list(map(nvidia.sysfs_bus_id, spellings)) == ["0000:3b:00.0", "0000:3b:00.0", "000a:01:00.0"]


def test_recorded_traffic_classes(recorded):
    dscp, pcp = (mlnx.parse_qos(recorded(f"mlnx_qos/trust_{trust}.txt")) for trust in ("dscp", "pcp"))
    assert [mlnx.traffic_class(dscp, tos, 0) for tos in (0, 32, 106, 160)] == [1, 0, 3, 5]
    assert [mlnx.traffic_class(pcp, 106, level) for level in (0, 3)] == [1, 3]
    assert dscp["limits"] == [0] * 8
    assert mlnx.parse_qos(recorded("mlnx_qos/limited_100g_tc_lines.txt"))["limits"] == [100] * 8
    assert mlnx.parse_qos(recorded("mlnx_qos/unsupported_interface.txt"))["limits"] == [None] * 8


def test_recorded_qdiscs(recorded):
    assert tc.Tc().way_back("eth0", tc.parse_state(recorded("tc/mq_16_queues.txt"))) == {"mq": None}
    assert tc.parse_state(recorded("tc/tbf_with_child.txt"))["foreign"] == ["tbf 35:", "pfifo 37:"]


def test_a_multiqueue_root_with_somebodys_child_is_foreign():
    assert tc.parse_state("qdisc mq 1: root \nqdisc fq 8001: parent 1:1 limit 10000p\n")["foreign"]


def test_burst_and_queue_suit_every_rate():
    for rate in (round(MBIT * 400_000 ** (n / 200)) for n in range(201)):
        assert 2 * 1514 <= tc.burst_bytes(rate) < tc.queue_bytes(rate) < 2**32
        assert tc.burst_bytes(rate) >= rate // 8000
    assert rate == 400 * GBIT


def test_nccl_logs():
    said = "node1:7:7 [0] NCCL INFO Using network {}\n".format
    logs = ["", said("Socket"), said("IB"), said("Socket") + said("IBext_v8")]
    assert list(map(parse_nccl_log, logs)) == [None, "socket", "rdma", "rdma"]


def test_the_data_interface_follows_the_route_and_never_dockers_bridge():
    def probe(number, nic, interface=None):
        text = f"""2: {nic}    inet 10.0.0.{number}/24 scope global {nic}
            3: docker0    inet 172.17.0.1/16 scope global docker0
            4: ib0    inet 10.9.0.{number}/24 scope global ib0
            172.17.0.0/16 dev docker0 proto kernel
            10.0.0.0/24 dev {nic} proto kernel
            10.9.0.0/24 dev ib0 proto kernel"""
        named = {"name": f"n{number}", "login_address": f"10.0.0.{number}", "interface": interface}
        return named | network.parse_ip(text)

    peers = [probe(1, "eno1"), probe(2, "ens5")]
    assert [topology.link_of(peer, peers).interface for peer in peers] == ["eno1", "ens5"]
    peers = [probe(1, "eno1", "ib0"), probe(2, "ens5")]
    assert [topology.link_of(peer, peers).address for peer in peers] == ["10.9.0.1", "10.9.0.2"]
