import json
import random
import time
from pathlib import Path

from tests.harness import eventually


def test_a_killed_server_loses_no_job_and_starts_none_twice(serve, make_lab):
    lab = make_lab(2, docker=False, gpus=2)
    queue = serve("-i", lab.inventory)
    steady = queue.counter("/tmp/gate", "/tmp/starts")
    [seat] = queue.until_stepping(steady)["hosts"]
    note = {"job": {"command": ["sh", "-c", "echo $BPFKIT_RUN >> /tmp/starts"]}}
    jobs = [steady, *(queue.client.ask("submit", submission=note)["id"] for _ in range(5))]

    def starts():
        files = (lab.path(host.name, "/tmp/starts") for host in lab.hosts)
        return [int(run.rpartition("job")[2]) for file in filter(Path.exists, files) for run in file.open()]

    # Before any host has heard of a start, then just as a job has begun, then at some later moment.
    for wait in (
        lambda: None,
        lambda: eventually(lambda: len(starts()) > 1, 240, 0.005),
        lambda: time.sleep(1),
    ):
        wait()
        queue.kill()
        queue.serve()
    lab.path(seat["host"], "/tmp/gate").touch()
    assert [len(queue.until(job, "finished")["runs"]) for job in jobs] == [1] * 6
    assert sorted(starts()) == jobs
    lab.down()


def test_a_server_that_is_killed_at_random_moments_runs_each_job_once(serve, tmp_path):
    queue, moments = serve("--slots", 3), random.Random(7)
    note = {"job": {"command": ["sh", "-c", f"echo $BPFKIT_RUN >> {tmp_path}/starts; sleep 0.2"]}}
    jobs = [queue.client.ask("submit", submission=note)["id"] for _ in range(12)]
    for _ in range(6):
        time.sleep(moments.uniform(0, 0.7))
        queue.kill()
        queue.serve()
    for job_id in jobs:
        [run] = queue.until(job_id, "finished")["runs"]
        assert json.loads(Path(run["path"], "run.json").read_text())["result"]["state"] == "finished"
    assert sorted(int(run.rpartition("job")[2]) for run in (tmp_path / "starts").open()) == jobs


def test_a_job_ends_itself_when_the_server_stays_away_and_then_runs_again(serve, tmp_path):
    queue = serve("--slots", 1, "--lease", 3)
    job_id = queue.counter(tmp_path / "gate", tmp_path / "starts")
    [run] = queue.until_stepping(job_id)["runs"]
    [host] = json.loads(Path(run["path"], "run.json").read_text())["hosts"]
    queue.kill()
    ending = Path(host["out"], "exit.json")
    eventually(ending.exists)
    assert json.loads(ending.read_text())["reason"] == "lease_lapsed"
    (tmp_path / "gate").touch()
    job = queue.serve().until(job_id, "finished")
    assert [run["ending"] for run in job["runs"]] == ["interrupted", "finished"]
