"""Each noun has one home: a new one is one file, and no other file changes."""

import csv
import json
import os
import re

import pytest

from tests.extending import TOYS, with_module
from tests.harness import MBIT, Workspace
from tests.harness.internals import TALKER

STEPS = ["--", "python", "-c", "import bpfkit, time\nfor _ in bpfkit.steps(range(8)): time.sleep(0.01)"]
# It ends by itself under --steps.
TALKING = ["python", "-c", TALKER, "20"]


@pytest.fixture
def extend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")

    def add(project, module, source):
        project.env |= with_module(folder, module, source)
        return folder / "extended"

    return add


@pytest.fixture(scope="module")
def two_networks(make_lab):
    """SSH needs a link of its own: a connection that is open when its MTU falls loses its larger packets."""
    lab = make_lab(docker=False, management_bps=100 * MBIT)
    yield lab
    lab.down()


@pytest.fixture
def project(two_networks, tmp_path):
    return Workspace(tmp_path, two_networks)


def mtus(project):
    return [int(text) for text in project.hosts.everywhere("cat /sys/class/net/eth0/mtu")]


def test_a_toy_condition_is_in_the_flags_and_in_bpfkit_yml(here, extend):
    extend(here, "host/conditions/kinds/mtu.py", TOYS / "condition.py")
    assert re.search(r"--mtu N +The largest packet between the hosts", here("run", "--help").stdout)
    assert re.search(r"--mtu A,B +Axis: packet sizes", here("sweep", "--help").stdout)
    assert "#mtu: 1400" in here("init", "--dry-run").stdout
    here.write("bpfkit.yml", "mtu: 99\n")
    assert "bpfkit.yml:1: mtu: must be at least 1280, not 99" in here("run", check=False).stderr


def test_a_toy_condition_is_set_proven_reported_and_undone(project, extend):
    checkout = extend(project, "host/conditions/kinds/mtu.py", TOYS / "condition.py")
    project.write("bpfkit.yml", "mtu: 1450\nruntime: process\nsteps: 20\n")
    said = project("run", "--", *TALKING).stdout
    assert "node1, node2: mtu at 1450 octets on eth0; measured 1450 octets under load" in said
    record = project.record()
    assert (record["result"]["valid"], record["job"]["mtu_octets"]) == (True, 1450)
    assert re.search(r"mtu +node2 +1450 octets +1450 octets", project("report").stdout)
    with (project.folder / "runs/results.csv").open() as table:
        assert [row["mtu_octets"] for row in csv.DictReader(table)] == ["1450"]
    assert mtus(project) == [1500, 1500]

    silent = project("run", "--mtu", "1300", "--json", "--", "true").json
    assert silent["reasons"] == ["node1, node2: the job sent too little for its MTU to matter"]

    variables = {"job_conditions": {"mtu": 1440}, "job_runtime": "process", "job_steps": 20}
    project.playbook("run", root=checkout, job_command=TALKING, **variables)
    assert [(seen["kind"], seen["measured"]) for seen in project.record()["conditions"]] == [
        ("mtu", 1440)
    ] * 2

    # A bpfkit that lacks the kind still opens the run, and gives the value no unit.
    del project.env["PYTHONPATH"]
    (project.folder / "bpfkit.yml").unlink()
    assert re.search(r"mtu +node2 +1440 +1440\n", project("report").stdout)


def test_a_toy_condition_is_an_axis(project, extend):
    extend(project, "host/conditions/kinds/mtu.py", TOYS / "condition.py")
    flags = ["--mtu", "1450,default", "--runtime", "process", "--steps", "20", "--json"]
    sweep = project("sweep", *flags, "--", *TALKING).json
    assert [(row["mtu_octets"], row["valid"]) for row in sweep["rows"]] == [(1450, True), (None, True)]
    assert "We varied MTU (1450 octets, default). The MTU was set." in sweep["methods"]
    assert "step_time_vs_mtu.png" in map(os.path.basename, sweep["figures"])


def test_a_condition_with_no_proof_fails_to_load(here, extend):
    unproven = (TOYS / "condition.py").read_text().partition("    def prove")[0]
    extend(here, "host/conditions/kinds/mtu.py", unproven)
    refused = here("run", "--", "true", check=False)
    assert refused.returncode == 1
    assert refused.stderr == "error: bpfkit.host.conditions.kinds.mtu cannot be loaded: Mtu lacks prove\n"


def test_a_toy_runtime(here, extend):
    extend(here, "host/runtimes/nice.py", TOYS / "runtime.py")
    assert "--runtime apptainer|docker|nice|podman|process" in here("run", "--help").stdout
    assert "at a low priority" in here("run", "--runtime", "nice", "--", "nice").stderr
    assert here.collected("localhost", "rank0.log") == f"{min(os.nice(0) + 7, 19)}\n"
    assert here.record()["hosts"][0]["runtime"] == "nice"

    here.write("bpfkit.yml", "runtime: nice\n")
    findings = here("doctor", "--json", check=False).json["findings"]
    assert [finding["status"] for finding in findings if finding["check"] == "nice"] == ["ok"]
    sweep = here("sweep", "--repeats", "2", "--json", *STEPS).json
    assert [row["valid"] for row in sweep["rows"]] == [True, True]
    assert "The job ran at a low priority" in sweep["methods"]
    assert here("report", "--json").json["valid"]


def test_a_toy_check(here, extend):
    extend(here, "host/checks/enough_steps.py", TOYS / "check.py")
    result = here("run", "--json", *STEPS).json
    assert (result["valid"], result["reasons"]) == (False, ["localhost: it took only 8 steps"])


def test_a_toy_axis(here, extend):
    extend(here, "config/axes/warmup.py", TOYS / "axis.py")
    rows = here("sweep", "--warmup-steps", "0,3", "--json", *STEPS).json["rows"]
    assert [(row["warmup_steps"], row["measured_steps"]) for row in rows] == [(0, 8), (3, 5)]


def test_a_toy_transport(here, extend):
    extend(here, "remote/transports/subshell.py", TOYS / "transport.py")
    here.write("hosts.ini", "over-there ansible_connection=subshell bpfkit_runtime=process\n")
    assert here("run", "-i", "hosts.ini", "--json", "--", "printenv", "REACHED_AS").json["valid"]
    assert here.collected("over-there", "rank0.log") == "over-there\n"
    assert json.loads(here("status", "--json").stdout)["hosts"][0]["reason"] == "finished"


def test_a_toy_event_is_read_done_and_proven(here, extend):
    extend(here, "host/timeline/events/stutter.py", TOYS / "event.py")
    result = here(
        "run", "--json", "--event", "step 2 stutter localhost", *STEPS[:-1], STEPS[-1].replace("8", "99")
    ).json
    assert result["valid"]
    assert [(event["what"], event["happened_s"] > 0) for event in result["events"]] == [
        ("stutter localhost", True)
    ]
