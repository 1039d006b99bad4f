import time
from pathlib import Path


def test_a_job_with_no_hook_is_preempted_only_if_its_owner_allows_it(serve, tmp_path):
    queue = serve("--slots", 2, "--policy", "las", "--round", "0.3")
    gate = tmp_path / "gate"
    plain = queue.counter(gate, tmp_path / "plain", hook=False)
    queue.until_stepping(plain)
    willing = queue.counter(gate, tmp_path / "willing", "--restartable", hook=False)
    queue.until_stepping(willing)

    queue.until(queue.submit("--", "true"), "finished")
    queue.until(willing, "running", lambda job: len(job["runs"]) == 2 and job["step"])
    wide = queue.submit("--gpus", 2, "--", "true")
    time.sleep(1)
    assert queue.job(wide)["state"] == "waiting"
    gate.touch()
    assert [queue.until(job, "finished")["preemptions"] for job in (plain, willing, wide)] == [0, 1, 0]
    assert [len((tmp_path / name).read_text().split()) for name in ("plain", "willing")] == [1, 2]


def test_a_cancelled_job_keeps_its_last_checkpoint(serve, tmp_path):
    queue = serve("--slots", 1)
    job_id = queue.counter(tmp_path / "never", tmp_path / "starts")
    for preemptions in (1, 2):
        queue.until_stepping(job_id, past=queue.job(job_id)["step"] or 0)
        queue.client.ask("drain", hosts=["localhost"], now=True)
        assert queue.until(job_id, "waiting")["preemptions"] == preemptions
        if preemptions == 1:
            queue.client.ask("join", hosts=["localhost"])
    [job] = queue.client.ask("cancel", ids=[job_id])["jobs"]
    older, newer = (Path(run["path"], "checkpoint") for run in job["runs"])
    assert (newer / "count").read_text() == str(job["step"])
    assert not older.exists()
