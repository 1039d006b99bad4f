"""Sites and unequal hosts, on four real hosts: east has two, and west and asia one each."""

import csv
import json

import pytest

from tests.harness import MBIT, STANDINS, Workspace

PROJECT = """
runtime: process
sites:
  east: node[1-2]
  west: node3
  asia: node4
between:
  - {sites: [east, west], bandwidth: 20mbit}
  - {sites: [asia, west], bandwidth: 80mbit}
"""
SITE_OF = {"node1": "east", "node2": "east", "node3": "west", "node4": "asia"}
MBITS = {("east", "west"): 20, ("asia", "east"): 40, ("asia", "west"): 80}
# In each step, a rank sends 1 MB to the next. So node1 sends only inside its site.
RING = """
import os, socket, sys, threading, time, bpfkit
addresses, rank = sys.argv[1:], int(os.environ["RANK"])
server = socket.create_server(("", 29777))
def drain():
    stream = server.accept()[0]
    while stream.recv(1 << 20):
        pass
reader = threading.Thread(target=drain)
reader.start()
while (out := socket.socket()).connect_ex((addresses[(rank + 1) % int(os.environ["WORLD_SIZE"])], 29777)):
    time.sleep(0.1)
for _ in bpfkit.steps(range(4)):
    out.sendall(bytes(5_000_000 if rank == 0 else 1_000_000))
out.close()
reader.join()
"""


@pytest.fixture(scope="module")
def four_hosts(make_lab):
    return make_lab(hosts=4, docker=False, bin=STANDINS)


@pytest.fixture
def project(four_hosts, tmp_path):
    project = Workspace(tmp_path, four_hosts)
    project.write("bpfkit.yml", PROJECT)
    project.write("ring.py", RING)
    before = project.hosts.network_state()
    yield project
    if project.hosts.network_state() != before:
        project("reset")
    assert project.hosts.network_state() == before


def ring(project):
    addresses = [host.address for host in project.lab.hosts]
    return ["--gpus", "none", "--warmup", 0, "--separate-groups", "--", "python3", "ring.py", *addresses]


def test_inside_a_site_nothing_changes_and_each_pair_has_its_rate(project):
    project("tc", "add", "40mbit")
    assert "20 Mbit/s on eth0 to site west and 40 Mbit/s to site asia" in project("status").stdout
    links = json.loads(project("net", "check", "--all-pairs", "--seconds", 1, "--json").stdout)["links"]
    assert len(links) == 12
    for link in links:
        print(link)
        pair = tuple(sorted(SITE_OF[link[end]] for end in ("from", "to")))
        if pair in MBITS:
            assert (link["limit_state"], link["limit_bps"]) == ("held", MBITS[pair] * MBIT)
            assert 0.7 < link["measured_bps"] / (MBITS[pair] * MBIT) < 1.15
        else:
            assert (link["limit_state"], link["limit_bps"]) == ("none", None)
            assert link["measured_bps"] > 400 * MBIT


def test_a_run_whose_first_host_sends_only_inside_its_site_is_valid(project):
    printed = project("run", "--bandwidth", "40mbit", *ring(project)).stdout
    print(printed)
    record = project.record()
    assert record["result"]["reasons"] == []
    assert record["job"]["sites"] == {"east": ["node1", "node2"], "west": ["node3"], "asia": ["node4"]}
    through = {seen["host"]: seen["bytes"] for seen in record["conditions"]}
    assert through["node1"] < 100_000 < 3_000_000 < through["node2"]
    [row] = csv.DictReader((project.folder / "runs/results.csv").read_text().splitlines())
    assert "20 Mbit/s between east and west" in row["unequal"]
    assert row["sites"] in printed


def test_a_sweep_over_hosts_spans_the_sites_and_says_so(project):
    axes = ["--num-hosts", 2, "--bandwidth", "node3=10mbit,15mbit"]
    done = project("sweep", "--name", "s", *axes, "--gpus", "none", "--", "true")
    print(done.stdout)
    assert {path.name for path in project.folder.glob("runs/s/*/hosts/*")} == {"node1", "node3"}
    rows = list(csv.DictReader((project.folder / "runs/s/results.csv").read_text().splitlines()))
    assert [(row["bandwidth_bps:node3"], row["bandwidth_bps"]) for row in rows] == [
        ("10000000", ""),
        ("15000000", ""),
    ]
    page = next(project.folder.glob("runs/s/*.html")).read_text()
    assert "The hosts formed 2 sites" in page
    assert "20 Mbit/s between east and west, varied on node3, and otherwise unlimited" in page
    moved = ["--site", "east=node1", "--site", "west=node[2-3]", "--site", "asia=node4"]
    again = project("sweep", "--name", "s", *axes, *moved, "--gpus", "none", "--", "true", check=False)
    assert "the hosts have changed" in again.stderr


def test_a_playbook_takes_the_same_sites(project):
    sites = {"east": "node[1-2]", "west": ["node3"], "asia": "node4"}
    between = [{"sites": ["east", "west"], "bandwidth": "20mbit"}]
    project.playbook("tc", tc_limit_rate="40mbit", tc_limit_sites=sites, tc_limit_between=between)
    [entry] = project.hosts.ledger("node1")
    assert entry["setting"]["by_site"] == {"west": 20 * MBIT, "asia": 40 * MBIT}
    assert entry["setting"]["own_site"] == [project.lab.hosts[1].address]


def test_each_pair_has_its_latency_and_a_site_has_none(project):
    project.write("bpfkit.yml", PROJECT.replace("bandwidth: 20mbit", "latency: 30ms"))
    project("tc", "add", "--latency", "10ms")
    links = json.loads(project("net", "check", "--seconds", 0.1, "--json").stdout)["links"]
    print(links)
    assert [link["rtt_ms"] for link in links] == pytest.approx([0, 30, 10, 10], abs=3)
    project("reset")
    print(project("run", "--latency", "10ms", *ring(project)).stdout)
    assert project.record()["result"]["reasons"] == []


def test_one_host_gets_a_slower_clock(project):
    project.hosts.give("nvidia-smi", {"gpus": [{}]})
    project("gpu", "set", "1200", "node2=900", "node3=default")
    clocks = {
        host: {
            entry["setting"]["value"] for entry in project.hosts.ledger(host) if entry["kind"] == "gpu_clock"
        }
        for host in SITE_OF
    }
    project("gpu", "reset")
    assert clocks == {"node1": {1200}, "node2": {900}, "node3": set(), "node4": {1200}}


def test_a_playbooks_job_records_its_sites_and_pairs(project):
    project.playbook(
        "start",
        job_command=["true"],
        job_runtime="process",
        job_gpus="none",
        job_bandwidth="40mbit",
        job_sites={"east": "node[1:2]", "west": "node3", "asia": "node4"},
        job_between=[{"sites": ["west", "east"], "bandwidth": "20mbit"}],
    )
    job = project.record()["job"]
    assert job["sites"] == {"east": ["node1", "node2"], "west": ["node3"], "asia": ["node4"]}
    assert (job["bandwidth_bps"], job["bandwidth_by_pair"]) == (40 * MBIT, {"east,west": 20 * MBIT})
    assert job["bandwidth_by_host"] == {}
