"""A point whose run was disturbed runs again, and that run never counts."""

import os

import pytest

import bpfkit
from bpfkit.report.sweep.report import SweepReport
from bpfkit.sweeps import disturbances
from tests.harness import eventually
from tests.harness.cores import busy_cores

CORE = min(os.sched_getaffinity(0))
# While the file `crowded` exists, it computes. Else its steps are too short for any load to count.
COMPUTING = f"""
    import os, time
    import bpfkit

    os.sched_setaffinity(0, [{CORE}])
    for step in bpfkit.steps(range(7), samples=4):
        until = time.time() + 0.6
        while step > 4 and os.path.exists("crowded") and time.time() < until:
            pass
"""
# Swaps a byte with the other host in each step, for as long as both have /tmp/go-on.
SWAPPING = """
    import os, socket, time
    import bpfkit

    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    link = socket.create_server(address).accept()[0] if os.environ["RANK"] == "0" else None
    while link is None:
        try:
            link = socket.create_connection(address)
        except OSError:
            time.sleep(0.05)
    for step in bpfkit.steps(range(10_000), samples=4):
        mine = b"1" if os.path.exists("/tmp/go-on") or step < 5 else b"0"
        link.sendall(mine)
        if mine + link.recv(1) != b"11":
            break
        if step == 3:
            open("/tmp/stepping", "w").close()
        time.sleep(0.02)
"""


@pytest.fixture
def sweep(here, monkeypatch):
    monkeypatch.chdir(here.folder)
    monkeypatch.delenv("BPFKIT_INVENTORY", raising=False)
    monkeypatch.setattr(SweepReport, "write", lambda self: None)
    monkeypatch.setattr(disturbances, "_FIRST_WAIT_S", 0)
    return lambda **settings: bpfkit.sweep("python job.py", name="s", args={"n": [1]}, **settings)


def outcomes(project):
    return [attempt["outcome"] for attempt in project.sweep.attempts()]


@pytest.mark.own_cores
def test_a_sweep_on_busy_cores_stops_with_the_cause_and_resumes_with_no_disturbed_run(here, sweep):
    here.write("job.py", COMPUTING)
    crowded, lines = here.write("crowded", ""), []
    with busy_cores([CORE]), pytest.raises(bpfkit.BpfkitError, match="the same command resumes") as stopped:
        sweep(patience="1s", retries=0, progress=lines.append)

    assert "other processes took" in str(stopped.value) and "--shared-cores" in str(stopped.value)
    assert outcomes(here) == ["disturbed"] * len(outcomes(here)) and len(outcomes(here)) >= 2
    assert [row["valid"] for row in here.sweep.rows()] == ["false"]
    assert any("the point runs again" in line for line in lines)

    crowded.unlink()
    (point,) = sweep().points
    assert outcomes(here)[-1] == "finished"
    assert point["mean_step_ms"] < 150, "a disturbed run's steps took 600 ms"


@pytest.mark.own_cores
def test_shared_cores_may_be_added_to_a_sweep_but_not_taken_away(here, sweep):
    here.write("job.py", COMPUTING)
    sweep()
    here.write("crowded", "")
    with busy_cores([CORE]):
        added = sweep(repeats=2, shared_cores=True).rows[1]

    assert (added["valid"], added["tries"]) == (True, 1)
    assert "other processes took" in added["warnings"]
    with pytest.raises(bpfkit.InputError, match="`shared_cores` has changed"):
        sweep(repeats=3)


def test_a_job_that_is_frozen_every_time_uses_up_its_retries(here, sweep):
    freezing = """
        import subprocess
        import bpfkit

        for step in bpfkit.steps(range(2)):
            if step:
                subprocess.run(["sh", "-c", "kill -STOP $PPID; sleep 2; kill -CONT $PPID"])
    """
    here.write("job.py", freezing)
    (row,) = sweep(warmup=1).rows

    assert (row["valid"], row["tries"]) == (False, 2)
    assert "froze the job" in row["reason"]


def test_a_point_runs_again_after_an_outage(on_plain_lab):
    lab = on_plain_lab.lab
    on_plain_lab.write("job.py", SWAPPING)
    on_plain_lab.hosts.everywhere("touch /tmp/go-on")

    def has_seen_it():
        logs = lab.path("node1", "/var/tmp/bpfkit-0/runs").glob("*/*/out/samples.jsonl")
        other = lab.path("node2", "/var/tmp/bpfkit-0/runs").glob("*/*/out/samples.jsonl")
        return any('"peer"' in log.read_text() for log in (*logs, *other))

    with on_plain_lab.spawn(
        *on_plain_lab.sweep.words("--arg=n=1", "--retries=0", "--patience=1s")
    ) as running:
        eventually(lab.path("node1", "/tmp/stepping").exists)
        eventually(lambda: list(lab.path("node2", "/var/tmp/bpfkit-0/runs").glob("*/*/*/confirmed")))
        lab.cut("node2")
        try:
            eventually(has_seen_it)
        finally:
            lab.heal("node2")
        on_plain_lab.hosts.everywhere("rm /tmp/go-on")
        done = running.finish()

    assert outcomes(on_plain_lab) == ["disturbed", "finished"]
    assert "a link was down during the steps" in done.stderr
    assert [(row["valid"], row["tries"]) for row in on_plain_lab.sweep.rows()] == [("true", "2")]
