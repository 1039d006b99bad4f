import pytest

from bpfkit.errors import Problem
from bpfkit.host.conditions.kinds import KINDS, mlnx
from tests.harness import GBIT

MLNX = KINDS["mlnx"]
RESOURCE = "eth0 class 3"
SETTING = {
    "value": 10 * GBIT,
    "interface": "eth0",
    "port": "eth0",
    "class": 3,
    "adapters": ["mlx5_0"],
    "ports_per_adapter": 1,
}


def port(*limits):
    return mlnx.Qos(list(limits), {priority: priority for priority in range(8)}, {}, "pcp")


FRESH = port(0, 0, 0, 0, 0, 0, 0, 0)
SET = port(0, 0, 0, 10, 0, 0, 0, 0)
SOMEBODYS_RATE = port(0, 0, 0, 25, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("state", "commands"),
    [
        (FRESH, ["mlnx_qos -i eth0 -r 0,0,0,10,0,0,0,0"]),
        (SET, []),
        (SOMEBODYS_RATE, ["mlnx_qos -i eth0 -r 0,0,0,10,0,0,0,0"]),
        (port(5, 0, 0, 0, 0, 0, 40, 0), ["mlnx_qos -i eth0 -r 5,0,0,10,0,0,40,0"]),
    ],
    ids=["fresh", "already set", "changed by somebody", "somebody's other classes"],
)
def test_plan(state, commands):
    assert list(map(str, MLNX.plan(RESOURCE, state, SETTING))) == commands


@pytest.mark.parametrize(
    ("before", "now", "commands"),
    [
        (FRESH, FRESH, []),
        (FRESH, SET, ["mlnx_qos -i eth0 -r 0,0,0,0,0,0,0,0"]),
        (FRESH, port(5, 0, 0, 25, 0, 0, 0, 0), ["mlnx_qos -i eth0 -r 5,0,0,0,0,0,0,0"]),
        (SOMEBODYS_RATE, SET, ["mlnx_qos -i eth0 -r 0,0,0,25,0,0,0,0"]),
    ],
    ids=["fresh", "set", "changed by somebody", "somebody's before"],
)
def test_plan_undo(before, now, commands):
    original = MLNX.way_back(RESOURCE, before)
    assert list(map(str, MLNX.plan_undo(RESOURCE, now, SETTING, original))) == commands


def test_a_limit_that_could_not_be_written_back_is_refused():
    with pytest.raises(Problem, match="fractions of a Gbit/s"):
        MLNX.way_back(RESOURCE, port(0.5, 0, 0, 0, 0, 0, 0, 0))


def test_the_bytes_are_those_of_the_priorities_in_the_limited_class(tmp_path, monkeypatch):
    counts = {
        "rx_prio3_bytes": 1,
        "tx_prio0_bytes": 20,
        "tx_prio3_bytes": 300,
        "tx_prio3_packets": 4,
        "tx_prio5_bytes": 5000,
    }
    lines = "".join(f"     {name}: {count}\n" for name, count in counts.items())
    (tmp_path / "ethtool").write_text(f"#!/bin/sh\necho 'NIC statistics:\n{lines}'\n")
    (tmp_path / "ethtool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    state = SET._replace(class_of_priority={0: 1, 3: 3, 5: 3})
    assert MLNX.observe(state, SETTING | {"counts_by_class": True})["bytes"] == 5300


def test_recorded_traffic_classes(recorded):
    dscp, pcp = (mlnx.parse_qos(recorded(f"mlnx_qos/trust_{trust}.txt")) for trust in ("dscp", "pcp"))
    assert [dscp.class_of(tos, 0) for tos in (0, 32, 106, 160)] == [1, 0, 3, 5]
    assert [pcp.class_of(106, level) for level in (0, 3)] == [1, 3]
    assert dscp.limits == [0] * 8
    assert mlnx.parse_qos(recorded("mlnx_qos/limited_100g_tc_lines.txt")).limits == [100] * 8
    assert mlnx.parse_qos(recorded("mlnx_qos/unsupported_interface.txt")) is None
