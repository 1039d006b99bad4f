"""Hosts that are logged in to over a slow network, and have a fast one beside it."""

import json
import re

import pytest

from tests.harness import MBIT, Workspace


@pytest.fixture(scope="module")
def two_networks(make_lab):
    return make_lab(docker=False, mixed_nics=True, management_bps=50 * MBIT)


@pytest.fixture
def project(two_networks, tmp_path):
    return Workspace(tmp_path, two_networks)


def sent(project, nic):
    return int(project.lab.run("node1", f"cat /sys/class/net/{nic}/statistics/tx_bytes").stdout)


def test_a_run_with_no_flag_trains_and_is_limited_on_the_fast_network(project):
    project.write(
        "train.py",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1000, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(12):
            model(torch.ones(2, 1000)).sum().backward()
            optimizer.step()
        dist.destroy_process_group()
        """,
    )
    before = {nic: sent(project, nic) for nic in ("eth0", "mgmt0")}
    done = project("run", "--bandwidth", "200mbit", "--", "python", "train.py")
    assert "node1: using eth0 at 100 Gbit/s (the fastest network that all hosts share)" in done.stderr
    record = project.record()
    assert [seen["resource"] for seen in record["conditions"]] == ["eth0", "ens5"]
    assert record["result"]["valid"]
    assert record["result"]["step_ms"] > 150  # 4 MB of gradients take 160 ms at that rate
    assert sent(project, "eth0") - before["eth0"] > 12 * 4e6
    assert sent(project, "mgmt0") - before["mgmt0"] < 2e6


def test_a_named_interface_wins_and_a_refusal_names_the_way_out(project):
    project.write("bpfkit.yml", "interface: mgmt0")
    said = project("tc", "add", "1", "--dry-run", check=False).stderr
    assert re.search(r"mgmt0 runs at 50 Mbit/s, so 1 Gbit/s would limit nothing.*--interface eth0", said)
    said = project("tc", "add", "1", "--dry-run", "--interface", "ib0", check=False).stderr
    assert "has no interface ib0" in said
    links = project("net", "check", "--seconds", "0.5", "--json").json["links"]
    assert all(link["measured_bps"] < 60 * MBIT for link in links)


def test_doctor_warns_when_one_host_has_lost_the_fast_network(project):
    def finding():
        findings = project("doctor", "--json", check=False).json["findings"]
        return next(found for found in findings if (found["host"], found["check"]) == ("node1", "interface"))

    assert re.match(r"eth0, 100 Gbit/s.*the fastest", finding()["found"])
    project.lab.run("node2", "ip link set ens5 down")
    try:
        found = finding()
        refusal = project("tc", "add", "1", "--dry-run", "--interface", "ens5", check=False).stderr
    finally:
        project.lab.run("node2", "ip link set ens5 up")
    assert "ens5 is down on node2" in refusal
    assert found["status"] == "warning" and "--interface" in found["fix"]
    assert re.match(r"mgmt0, 50 Mbit/s.*eth0 runs at 100 Gbit/s, but .* node2", found["found"])


def test_a_resumed_sweep_keeps_to_the_network_that_it_began_on(project):
    project.write("job.py", "import bpfkit\nfor _ in bpfkit.steps(range(4)): pass")
    project.lab.run("node2", "ip link set ens5 down")
    try:
        first = project.sweep("--var=A=1", "--separate-groups")
    finally:
        project.lab.run("node2", "ip link set ens5 up")
    resumed = project.sweep("--var=A=1,2", "--separate-groups")
    assert "warning: eth0 runs at 100 Gbit/s" in first.stderr
    assert "using mgmt0 at 50 Mbit/s (as in the sweep's earlier runs)" in resumed.stderr
    records = [json.loads(file.read_text()) for file in project.sweep.path.glob("*/run.json")]
    assert [host["interface"] for record in records for host in record["hosts"]] == ["mgmt0"] * 4
