"""Under plain ansible-playbook, as a user with sudo."""

import re

import pytest

from tests.harness import GBIT


def everything(site):
    devices = [(site.hosts.gpus(name), site.hosts.state_of("mlnx_qos", name)) for name in site.hosts.names]
    return (
        site.hosts.network_state(),
        devices,
        [(entry["owner"], entry["setting"]) for entry in site.hosts.ledger()],
    )


@pytest.fixture
def equipped(me):
    me.hosts.give("nvidia-smi", {"gpus": [{"persistence": False}] * 2})
    me.hosts.give("mlnx_qos", {"eth0": {"limits": [0] * 8}})
    return me


@pytest.mark.parametrize(
    ("name", "role", "variables", "command"),
    [
        ("tc", "tc_limit", {"rate": "2.5", "all_traffic": "yes"}, ["add", "2.5", "--all-traffic"]),
        ("mlnx", "mlnx_limit", {"rate": 10}, ["add", "10"]),
        ("ip", "ip_limit", {"connections": 50}, ["rate", "50"]),
        ("gpu", "gpu_clock", {"mhz": 900, "gpus": 1}, ["ac", "900", "--gpus", "1"]),
    ],
)
def test_it_does_the_same_as_the_command_line(equipped, name, role, variables, command):
    before = everything(equipped)
    equipped(name, *command)
    by_command = everything(equipped)
    equipped.playbook(name, **{f"{role}_state": "absent"})
    assert everything(equipped) == before != by_command
    equipped.playbook(name, **{f"{role}_{key}": value for key, value in variables.items()})
    # A qdisc's line counts the packets that passed it by.
    assert re.sub(r"stat \d+", "", str(everything(equipped))) == re.sub(r"stat \d+", "", str(by_command))


def test_check_mode_showing_and_resetting_everything(equipped):
    before = everything(equipped)
    assert "changed=1" in equipped.playbook("ip", "--check", ip_limit_rate=1).stdout
    assert everything(equipped) == before
    equipped.direct.set("tc", GBIT)
    equipped.direct.set("gpu_clock", 900)
    assert '"rate_bps": 1000000000' in equipped.playbook("tc", tc_limit_state="shown").stdout
    equipped.playbook("reset")
    assert everything(equipped) == before


def test_one_hosts_failure_rolls_the_others_back(equipped):
    equipped.hosts.give("mlnx_qos", {"eth0": {"refuses": True}}, ["node2"])
    before = everything(equipped)
    assert "mlnx_qos changed nothing" in equipped.playbook("mlnx", fails=True, mlnx_limit_rate=10).stdout
    assert everything(equipped) == before


def test_nothing_is_set_while_a_host_does_not_answer(equipped):
    python = "{{ 'no-python' if inventory_hostname == 'node2' else 'python3' }}"
    said = equipped.playbook("gpu", fails=True, gpu_clock_mhz=900, ansible_python_interpreter=python).stdout
    assert "Nothing was set, because of node2" in said
    assert equipped.hosts.ledger() == []
