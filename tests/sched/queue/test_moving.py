import re

import pytest

from tests.harness import eventually, spawn

TRAIN = ["python", "-m", "bpfkit.job.workloads.train", "--width", "16", "--steps", "80"]


@pytest.fixture(scope="module")
def three_hosts(make_lab):
    lab = make_lab(3, docker=False, gpus=1)
    yield lab
    lab.down()


def test_under_las_a_torch_job_resumes_on_another_host_with_the_same_weights(serve, three_hosts, tmp_path):
    pytest.importorskip("torch")
    queue = serve("-i", three_hosts.inventory, "--limit", "node1", "--policy", "las", "--round", 1)
    train = queue.submit("--", *TRAIN, "--slow-rank", 0, "--slow-ms", 60)
    hold = {"job": {"command": ["sleep", "600"]}}
    queue.until_stepping(train)
    queue.client.ask("submit", submission=hold)
    preempted = queue.until(train, "waiting")
    assert 0 < preempted["step"] < 80

    with spawn("run", "--", *TRAIN, cwd=tmp_path) as undisturbed:
        queue.cli("join", "node2")
        job = queue.until(train, "finished")
        expected = re.search(r"weights after step 80: \w+", undisturbed.finish().stdout)[0]
    assert [(run["hosts"], run["ending"]) for run in job["runs"]] == [
        (["node1"], "preempted"),
        (["node2"], "finished"),
    ]
    assert f"resuming after step {preempted['step']}" in queue.logs(train)
    assert expected in queue.logs(train)


def test_the_parts_of_a_checkpoint_follow_their_ranks_from_host_to_host(serve, three_hosts):
    """The job checks at each resumption that its shard and rank 0's file are of the same step."""
    queue = serve("-i", three_hosts.inventory)
    job_id = queue.counter("/tmp/never", "/tmp/starts", "--gpus", 2)
    job = queue.until_stepping(job_id)
    for moves in (1, 2):
        leaving = job["hosts"][0]["host"]
        queue.client.ask("drain", hosts=[leaving], now=True)
        moved = queue.until(job_id, holds=lambda job, moves=moves: len(job["runs"]) > moves)
        job = queue.until_stepping(job_id, past=moved["step"])
        assert leaving not in [seat["host"] for seat in job["hosts"]]
        queue.client.ask("join", hosts=[leaving])
    assert queue.logs(job_id).count("resuming after step") == 2
    stores = [three_hosts.path(host.name, "/var/tmp/bpfkit-0/blobs") for host in three_hosts.hosts]
    eventually(lambda: all(blob.stat().st_size < 1 << 20 for store in stores for blob in store.glob("*")))


# Each rank saves a file of the same name, and a link to it.
SAME_NAME = """
import os, time
import bpfkit

rank = os.environ["RANK"]

def save(folder):
    (folder / "own").mkdir()
    (folder / "own/shard").write_text(rank)
    (folder / "latest").symlink_to(folder / "own")

def load(folder):
    print(f"rank {rank} has the shard of rank", (folder / "latest/shard").read_text())

for step in bpfkit.steps(range(100_000), checkpoint=save, restore=load):
    time.sleep(0.05)
"""


def test_hosts_that_save_under_one_name_each_get_their_own_file_back(serve, three_hosts):
    queue = serve("-i", three_hosts.inventory)
    queue.workspace.write("job.py", SAME_NAME)
    job_id = queue.submit("--gpus", 2, "--", "python", "job.py")
    job = queue.until_stepping(job_id)
    for moves in (1, 2):
        leaving = job["hosts"][0]["host"]
        queue.client.ask("drain", hosts=[leaving], now=True)
        moved = queue.until(job_id, holds=lambda job, moves=moves: len(job["runs"]) > moves)
        job = queue.until_stepping(job_id, past=moved["step"])
        queue.client.ask("join", hosts=[leaving])
    said = re.findall(r"rank (\d) has the shard of rank (\d)", queue.logs(job_id))
    assert sorted(said) == [("0", "0")] * 2 + [("1", "1")] * 2
