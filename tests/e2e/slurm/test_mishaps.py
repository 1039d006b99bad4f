"""Clusters whose controller goes away for a while, or whose shared folder has no locks."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from time import sleep

import pytest

from tests.harness import eventually

pytestmark = pytest.mark.full

WAITING = "Slurm's controller does not answer"
# Each run lasts until the test lets it end.
GATED = "-- sh -c 'touch {0}/began; until [ -e {0}/go ]; do sleep 0.1; done'"


@contextmanager
def controller_away(user):
    user.lab.run("node1", "scontrol shutdown slurmctld; while [ -e /run/slurmctld.pid ]; do sleep 0.1; done")
    try:
        yield
        sleep(float(os.environ.get("LONGER_OUTAGE_S", 0)))
    finally:
        user.lab.run("node1", "slurmctld")


def outcomes(user):
    return [
        attempt["outcome"]
        for attempt in json.loads((user.folder / "runs/s/sweep.json").read_text())["attempts"]
    ]


def test_every_command_waits_for_the_controller_and_no_retry_is_used(student):
    gated, folder = GATED.format(student.remote_folder), student.folder
    _, inside = student.allocate()
    started = student.json(f"{inside} bpfkit start --json {gated}")["run"]
    sweep = f"--name s --var X=1,2 --retries 0 {gated}"
    job = student.json(f"bpfkit sweep --json --sbatch '--nodes 2' {sweep}")["slurm_job"]
    eventually(lambda: any(record["hosts"][0].get("ranks") for record in student.records("s/*")))
    commands = {
        "wait": f"bpfkit wait {started}",
        "status": f"bpfkit status {started}",
        "wait-for-sweep": "bpfkit wait s",
        "run": f"{inside} bpfkit run -- true",
        "submit": "bpfkit run --name late --sbatch '--nodes 1' -- true",
    }
    logs = [folder / f"runs/slurm-{job}.out", *(folder / f"{name}.log" for name in commands)]
    with controller_away(student):
        (folder / "go").touch()
        waiting = [student.spawn(f"{command} >{name}.log 2>&1") for name, command in commands.items()]
        impatient = student.run(f"bpfkit wait --patience 0.1s {started}", check=False)
        eventually(lambda: all(log.exists() and WAITING in log.read_text() for log in logs))
    codes = [process.finish().returncode for process in waiting]
    assert codes == [0] * len(commands), "\n\n".join(log.read_text() for log in logs)
    assert "gave up" in impatient.stderr and impatient.returncode == 1
    student.run("bpfkit wait late")
    assert [record["result"]["state"] for record in student.records()] == ["finished"] * 3
    assert outcomes(student) == ["finished"] * 2


def test_a_sweep_works_and_excludes_a_second_where_the_compute_hosts_have_no_locks(student):
    source, library = Path(__file__).with_name("no_locks.c"), "no_locks.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", student.home / library, source, "-ldl"], check=True)
    without = f"LD_PRELOAD=$HOME/{library}"
    refused = student.run(f"{without} srun flock probe true", check=False)
    assert "524" in refused.stderr
    sweep = f"--name s --var X=1,2 {GATED.format(student.remote_folder)}"
    student.run(f"{without} bpfkit sweep --sbatch '--nodes 2' {sweep}")
    eventually((student.folder / "began").exists)
    _, inside = student.allocate()
    for login_host in ("", without):
        second = student.run(f"{login_host} {inside} bpfkit sweep {sweep}", check=False)
        assert "already running" in second.stderr
    (student.folder / "go").touch()
    student.run("bpfkit wait")
    assert outcomes(student) == ["finished"] * 2
    assert student.json(f"{without} {inside} bpfkit run --json --steps 12 -- python train.py")["valid"]
    assert (student.folder / "runs/results.csv").exists() and not list(student.folder.rglob("*.held"))
