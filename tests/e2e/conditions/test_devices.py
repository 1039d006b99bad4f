"""GPUs and Mellanox NICs, through their stand-ins."""

import json
import re
import shlex

import pytest

from bpfkit.errors import BpfkitError, InputError
from tests.harness import GBIT, STANDINS, Workspace, eventually, mellanox

BOND = {"net/eth0/lower_bond0": "", "net/bond0/lower_p0": "", "net/bond0/lower_p1": ""}  # eth0 is its VLAN


def limits(site, port="eth0"):
    return site.hosts.state_of("mlnx_qos").get(port).get("limits", [0] * 8)


def test_only_the_jobs_gpus_are_set_and_reset_restores_what_was_there(site):
    before = [{"persistence": True, "power_limit": 250}, {"persistence": False}, {}]
    site.hosts.give("nvidia-smi", {"gpus": before})
    said = site("gpu", "set", 900, "--gpus", "0,1").stdout
    assert re.match(r"node1, node2: GPUs 0,1 at 900 MHz, until .* \(unverified", said)
    site("gpu", "power", 200, "--gpus", 0)
    assert site.hosts.gpus() == [
        {"persistence": True, "power_limit": 200, "lock": 900},
        {"persistence": True, "lock": 900},
        {},
    ]
    assert re.search(
        r"node2 +0 +NVIDIA A100\S+ +210 MHz of 1410 MHz +\S+ W of 200 W", site("gpu", "info").stdout
    )
    site("gpu", "reset")
    assert site.hosts.gpus() == site.hosts.gpus("node2") == before


def test_a_lock_is_verified_under_load_and_a_new_one_replaces_all_of_it(site):
    site.hosts.give("nvidia-smi", {"gpus": [{"busy": True}]})
    assert site.direct.set("gpu_clock", 900)["node1"]["conditions"][0]["verified"]
    site.direct.set("gpu_clock", 1200, duration_s=1)
    eventually(lambda: site.hosts.gpus() == [{"busy": True, "persistence": False}])


def test_a_card_that_takes_no_lock_gets_application_clocks(site):
    before = [
        {"model": "K80", "persistence": True, "application": [2505, 614]},
        {"model": "K80", "persistence": True},
    ]
    site.hosts.give("nvidia-smi", {"gpus": before})
    assert site.direct.set("gpu_clock", 705)["node1"]["conditions"][0]["verified"]
    assert [gpu["application"] for gpu in site.hosts.gpus()] == [[2505, 705]] * 2
    site.direct.reset("gpu")
    assert site.hosts.gpus() == before
    assert site.hosts.state_of("nvidia-smi")["changes"][-2].endswith("-rac")


@pytest.mark.parametrize("state", [{"driver": "595.71.05", "gpus": [{}]}, {"gpus": [{"model": "RTX3090"}]}])
def test_a_card_without_application_clocks_is_locked(site, state):
    site.hosts.give("nvidia-smi", state)
    site.direct.set("gpu_clock", 900)
    site.direct.reset("gpu")
    sent = [change.split(maxsplit=2)[2] for change in site.hosts.state_of("nvidia-smi")["changes"]]
    assert sent == ["-pm 1", "-lgc 900,900", "-rgc", "-pm 0"]


@pytest.mark.parametrize(
    ("state", "kind", "value", "complaint"),
    [
        ({"gpus": [{}]}, "gpu_clock", 1000, "cannot run at 1000 MHz; try 990 or 1005$"),
        ({"gpus": [{}]}, "gpu_clock", 2000, "try 1410$"),
        ({"gpus": [{}]}, "gpu_power", 50, "takes 100 to 400 W, not 50$"),
        ({"gpus": []}, "gpu_clock", 900, "has no GPU"),
        ({"gpus": [{}, {"lost": True}]}, "gpu_clock", 900, "GPU 0000:3C:00.0 is lost"),
        ({"fault": "mismatch"}, "gpu_clock", 900, "differ in version"),
        ({"fault": "unloaded"}, "gpu_clock", 900, "driver is not loaded"),
        ({"gpus": [{}], "fault": "container"}, "gpu_clock", 900, "In a container"),
        ({"gpus": [{"persistence": True}], "fault": "container"}, "gpu_clock", 900, "In a container"),
        ({"gpus": [{"model": "K80"}], "driver": "595.71.05"}, "gpu_clock", 705, "changed nothing"),
    ],
)
def test_one_hosts_refusal_has_its_own_message_and_leaves_nothing_set(site, state, kind, value, complaint):
    site.hosts.give("nvidia-smi", {"gpus": [{"model": "V100", "persistence": True}]})
    site.hosts.give("nvidia-smi", state, ["node2"])
    with pytest.raises(BpfkitError) as refusal:
        site.direct.set(kind, value)
    assert re.search(f"node2: .*{complaint}", str(refusal.value), re.M)
    assert site.hosts.ledger() == site.hosts.ledger("node2") == []
    assert "lock" not in site.hosts.gpus()[0]


def test_a_gpu_that_somebody_else_uses_is_refused_unless_forced(me):
    me.hosts.give("nvidia-smi", {"gpus": [{}, {"pids": [1], "lock": 705}]})
    for refused in (lambda: me.direct.set("gpu_clock", 900), me.direct.start):
        with pytest.raises(BpfkitError, match="GPU 1 is in use by root"):
            refused()
    me.direct.set("gpu_clock", 900, gpus=[0])
    assert [gpu["lock"] for gpu in me.hosts.gpus()] == [900, 705]
    me.direct.set("gpu_clock", 900, force=True)
    assert [gpu["lock"] for gpu in me.hosts.gpus()] == [900, 900]


def test_where_nothing_was_set_reset_frees_idle_gpus_and_needs_no_gpu(me):
    cards = [{"lock": 705, "application": [1215, 705]}, {"lock": 705, "pids": [1]}]
    me.hosts.give("nvidia-smi", {"gpus": cards}, ["node1"])
    said = me("gpu", "reset").stderr
    assert me.hosts.gpus() == [{}, cards[1]]
    assert re.search("node1: GPU 1 is in use by root .* left alone", said)
    assert re.search("node2: this host has no GPU.*nothing to reset", said)


def test_a_container_asks_for_exactly_the_chosen_gpus(make_lab, tmp_path):
    site = Workspace(tmp_path, make_lab(hosts=1, bin=STANDINS))
    site.hosts.give("nvidia-smi", {"gpus": [{}] * 4})
    for chosen, expected in (("0", "0"), ("2,3", "23"), ("all", "0123")):
        [host] = site("start", "--gpus", chosen, "--dry-run", "--json", "--", "true").json["hosts"]
        _, _, *words = shlex.split(host["commands"][-1])
        # The run's folders do not exist after a dry run.
        create = shlex.join(
            word for word in words if not word.startswith(("--detach", "--mount", "--env-file"))
        )
        asked = site.lab.run("node1", f"docker inspect $(docker create {create})").stdout
        [request] = json.loads(asked)[0]["HostConfig"]["DeviceRequests"]
        assert (request["DeviceIDs"], request["Count"]) == (list(expected), 0)
    site.lab.down()


def test_mlnx_limits_the_jobs_class_and_keeps_the_others(site):
    site.hosts.give("mlnx_qos", {"eth0": {"trust": "dscp", "limits": [0, 0, 0, 40, 0, 25, 0, 0]}})
    site.direct.config.write_text("env: {NCCL_IB_TC: 106}\n")
    assert "mlnx at 10 Gbit/s on eth0 class 3" in site("mlnx", "add", 10).stdout
    assert limits(site) == [0, 0, 0, 10, 0, 25, 0, 0]
    assert site("mlnx", "info", "--json").json["hosts"][0]["rate_bps"] == 10 * GBIT
    site("mlnx", "add", 20, "--class", 6)
    assert limits(site) == [0, 0, 0, 40, 0, 25, 20, 0]
    site.direct.reset("mlnx")
    site.direct.set("mlnx", 5 * GBIT)
    assert limits(site) == [0, 5, 0, 40, 0, 25, 0, 0]
    site.direct.reset("mlnx")
    with site.hosts.hardware(
        {**mellanox("eth0", "mlx5_0"), "infiniband/mlx5_0/tc/1/traffic_class": "Global tclass=160"}
    ):
        site.direct.set("mlnx", 5 * GBIT)
    assert limits(site) == [0, 0, 0, 40, 0, 5, 0, 0]


def test_mlnx_shares_the_rate_among_the_ports_of_a_bond(site):
    site.hosts.give("mlnx_qos", {"p0": {}, "p1": {}})
    with site.hosts.hardware({**BOND, **mellanox("p0", "mlx5_0"), **mellanox("p1", "mlx5_1")}):
        assert site.direct.set("mlnx", 150 * GBIT)["node1"]["rate_bps"] == 150 * GBIT
        assert limits(site, "p0")[1] == limits(site, "p1")[1] == 75
        with pytest.raises(InputError, match="try 24 Gbit/s or 26 Gbit/s"):
            site.direct.set("mlnx", 25 * GBIT)
        site.direct.reset()
        site.hosts.write_sysfs("node1", "net/bond0/bonding/mode", "active-backup 1")
        site.hosts.write_sysfs("node1", "net/bond0/bonding/active_slave", "p1")
        site.direct.set("mlnx", 50 * GBIT)
        assert (limits(site, "p0")[1], limits(site, "p1")[1]) == (0, 50)


def test_ports_that_the_nic_bonds_itself_share_one_adapters_counter(site):
    site.hosts.give("mlnx_qos", {"p0": {}, "p1": {}})
    sent = {"infiniband/mlx5_bond_0/ports/1/counters/port_xmit_data": 1000}
    with site.hosts.hardware({**BOND, **mellanox("p0", "mlx5_bond_0"), **sent}):
        site.direct.set("mlnx", 20 * GBIT)
        found = [(entry["setting"]["adapters"], entry["bytes"]) for entry in site.hosts.ledger()]
    assert found == [(["mlx5_bond_0"], 2000)] * 2


@pytest.mark.parametrize(
    ("state", "complaint"),
    [
        ({"eth0": {"refuses": True}}, "changed nothing: Rate limit is not supported"),
        ({"eth0": {"wraps": True}}, "did not take: class 1 reads 44 Gbit/s"),
        ({"eth0": {"limits": [2.5] + [0] * 7}}, "could not write back"),
        ({}, "eth0 takes no rate limit"),
    ],
)
def test_mlnx_refusals_leave_nothing_set(site, state, complaint):
    site.hosts.give("mlnx_qos", {"eth0": {}})
    site.hosts.give("mlnx_qos", state, ["node2"])
    with pytest.raises(BpfkitError, match=f"node2: .*{complaint}"):
        site.direct.set("mlnx", 300 * GBIT)
    assert (limits(site), site.hosts.ledger(), site.hosts.ledger("node2")) == ([0] * 8, [], [])
