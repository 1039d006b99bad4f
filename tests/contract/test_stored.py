"""What the release stored still opens, through the commands that a user has."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

import bpfkit
from tests.contract.in_the_lab import devices
from tests.contract.stored import RELEASES, SWEEP, unpack
from tests.harness import GBIT, Workspace, eventually

RUNS = ["command_run", "playbook_run"]


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def on_contract_lab(tmp_path, contract_lab):
    return Workspace(tmp_path, contract_lab)


def test_the_bpfkit_yml_that_init_wrote_runs_its_command(here, release):
    unpack(release, "config", here)
    assert "from the sample" in here("run").stdout
    here("clean")


@pytest.mark.parametrize("sample", RUNS)
def test_a_run_is_listed_and_reported(here, release, sample):
    unpack(release, sample, here)
    stored = here.record()

    (listed,) = here.in_process("ls", "--json").json["runs"]
    assert (listed["run"], listed["state"], listed["hosts"]) == (stored["run"], "finished", 2)
    assert (listed["step_ms"], listed["bandwidth_bps"]) == (stored["result"]["step_ms"], GBIT)

    report = here.in_process("report", "--json").json
    mean_or_else_median = stored["result"].get("mean_step_ms", stored["result"]["step_ms"])
    assert report["measured_step_ms"] == pytest.approx(mean_or_else_median, abs=0.001)


@pytest.mark.parametrize("sample", ["command_run", "playbook_run"])
def test_the_report_knows_a_runs_limit_and_validity(here, release, sample):
    unpack(release, sample, here)
    report = here.in_process("report", "--json").json
    assert (report["run"], report["valid"], report["limit_bps"]) == (here.latest.name, True, GBIT)


@pytest.mark.parametrize("sample", RUNS)
def test_a_runs_hosts_are_reached_from_its_record_alone(on_contract_lab, release, sample):
    unpack(release, sample, on_contract_lab)
    no_inventory = Workspace(on_contract_lab.folder)
    assert [host["host"] for host in no_inventory("status", "--json").json["hosts"]] == ["node1", "node2"]
    assert "bytes of gradients" in no_inventory("logs", "--rank=0").stdout


def test_a_run_with_latency_sites_and_metrics_keeps_them(here):
    unpack("10d6acb", "sites_run", here)
    stored = here.record()["result"]
    run = bpfkit.load(here.latest)
    [row] = run.rows
    assert (row["latency_ms"], row["sites"], row["valid"]) == (20, "east: node1; west: node2", True)
    assert (row["target"], row["steps_to_target"]) == ("reached", 8)
    assert run.time_to_target_s == stored["time_to_target_s"] > 0
    curves = run.curves()
    assert [(point.step, point.value) for point in curves["loss"][:8]] == [(n + 1, 10 - n) for n in range(8)]
    assert [point.value for point in curves["accuracy"][:3]] == [0, 0.1, 0.2]
    assert here.in_process("report", "--json").json["valid"]


def test_a_slurm_submission_is_found_by_its_name_and_its_number(here):
    unpack("10d6acb", "batch_run", here)
    for name in ("batch", 1):
        status = here("status", name, "--json").json
        assert (status["run"], status["slurm_job"], status["slurm_state"]) == (
            here.latest.name,
            1,
            "COMPLETED",
        )
    assert here("wait", "batch", "--json").json["step_ms"] == here.record()["result"]["step_ms"]
    assert "done" in here("logs", "batch", "--rank=1").stdout


@pytest.mark.slow
def test_a_sweep_is_reported_and_resumed(here, release):
    unpack(release, "sweep", here)
    stored = here.sweep.rows()
    reported = here("report", "s", "--json").json["rows"]
    assert [(row["run"], row["step_ms"]) for row in reported] == [
        (row["run"], float(row["step_ms"])) for row in stored
    ]

    here(*SWEEP, "--repeats=2", "--", "python", "job.py")
    first = [row for row in here.sweep.rows() if row["repeat"] == "1"]
    assert [{column: row[column] for column in stored[0]} for row in first] == stored
    assert len(here.sweep.rows()) == len(list(here.sweep.path.glob("*/run.json"))) == 4


@pytest.fixture
def queue_db(here, release):
    unpack(release, "queue", here)
    path = here.folder / "queue/queue.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as database:
        database.executescript((here.folder / "queue.sql").read_text())
    return path


def test_a_queues_history_is_simulated(here, queue_db):
    result = here.in_process("sim", "--trace", queue_db, "--cluster=1x1", "--no-cache", "--json").json
    assert result["jobs"] == 2  # those that ran


@pytest.mark.slow
def test_a_queue_is_served_again_and_its_waiting_job_runs(here, queue_db):
    here.env["BPFKIT_QUEUE"] = queue_db.parent
    with here.spawn("queue", "serve", "--slots=1"):
        eventually(lambda: here("queue", "ls", check=False).returncode == 0)
        listing = here("queue", "ls", "--json").json
        assert {job["name"]: job["state"] for job in listing["jobs"]} == {
            "finishes": "finished",
            "fails": "failed",
            "is-cancelled": "cancelled",
            "waits": "waiting",
        }
        assert [host["state"] for host in listing["hosts"]] == ["drained"]
        assert b"kept" not in queue_db.read_bytes()  # a variable's value may be a secret
        assert here("queue", "wait", 2, check=False).returncode == 7

        here("queue", "join", "localhost")
        here("queue", "wait", 4)
        assert "kept" in here("queue", "logs", 4).stdout


def test_a_ledgers_conditions_are_shown_and_undone(on_contract_lab, release):
    project, lab = on_contract_lab, on_contract_lab.lab
    unpack(release, "ledger", project)
    ledger = json.loads((project.folder / "ledger.json").read_text())
    for entry in ledger["entries"]:  # as if it had been written just now
        entry.update(ends=time.time() + 3600, ends_monotonic=time.monotonic() + 3600)
    before = project.hosts.network_state()

    with devices(lab):
        lab.run("node1", (project.folder / "tc.sh").read_text())
        project.hosts.give(
            "nvidia-smi", json.loads((project.folder / "nvidia-smi.json").read_text()), ["node1"]
        )
        lab.run("node1", "mkdir -p /run/bpfkit; cat >/run/bpfkit/ledger.json", input=json.dumps(ledger))

        assert [host["rate_bps"] for host in project("tc", "info", "--json").json["hosts"]] == [
            10 * GBIT,
            None,
        ]
        in_force = project("status", "--json").json["conditions"]
        assert {(held["kind"], held["value"], held["owner"]) for held in in_force} == {
            ("tc", 10 * GBIT, "root"),
            ("gpu_clock", 900, "root"),
            ("gpu_power", 250, "root"),
        }

        project("reset")
        settings = [(gpu.get("lock"), gpu["power_limit"], gpu["persistence"]) for gpu in project.hosts.gpus()]
        assert settings == [(None, 400, False)] * 2
    assert project.hosts.ledger() == []
    assert project.hosts.network_state() == before
