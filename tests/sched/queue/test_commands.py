import csv
import json
import os
import signal
import sqlite3
import stat
from pathlib import Path

import pytest

from tests.harness import bpfkit, eventually


def test_a_job_runs_with_its_code_as_it_was_when_submitted(serve, tmp_path):
    queue = serve("--slots", 2, folder=tmp_path / "project" / ("long" * 30) / "queue")
    script = queue.project / "say.py"
    script.write_text(
        "import os, sys; print('before', ascii(sys.argv[1:]), os.environ['TOKEN'], os.listdir())"
    )
    queue.cli("drain", "localhost")
    odd = ["{{ 7*7 }} $HOME", os.fsdecode(b"\xff\x1b[2J")]
    job_id = queue.submit("--gpus", 2, "-e", "TOKEN=hunter2", "--", "python", "say.py", *odd)
    script.write_text("print('after')")
    queue.kill()
    listed = queue.serve().cli("ls").stdout
    assert "too few GPUs are in service" in listed
    assert "drained" in listed
    assert "\x1b" not in queue.cli("ls", job_id).stdout

    queue.cli("join", "localhost")
    [job] = queue.cli("wait", "--json").json["jobs"]
    assert (job["state"], job["preemptions"], job["exit_code"]) == ("finished", 0, 0)
    said = queue.cli("logs", job_id, "--rank", 1).stdout
    assert said.startswith(f"before {odd!a} hunter2")
    assert "longlong" not in said
    record = json.loads(Path(job["runs"][0]["path"], "run.json").read_text())
    assert record["queue"]["job"] == job_id
    assert record["code"]["folder"] == str(queue.project)
    assert not list((queue.folder / "code").iterdir())
    assert b"hunter2" not in (queue.folder / "queue.db").read_bytes()


def test_secrets_are_in_one_private_file_and_only_until_the_job_has_ended(serve):
    queue = serve("--slots", 1)
    queue.cli("drain", "localhost")
    (queue.project / "job.sh").write_text('echo "refused $LOGIN and $2"; exit 1')
    jobs = [
        queue.submit("-e", f"LOGIN=made-up-login{n}", "--", "sh", "job.sh", "--api-key", f"made-up-key{n}")
        for n in (1, 2)
    ]

    def holders():
        files = [queue.log, *(path for path in queue.folder.rglob("*") if "runs" not in path.parts)]
        return sorted(file.name for file in files if file.is_file() and b"made-up" in file.read_bytes())

    assert holders() == ["1.json", "2.json"]
    assert stat.S_IMODE((queue.folder / "secrets").stat().st_mode) == 0o700
    assert "made-up" not in queue.cli("ls", "--json").stdout
    queue.cli("cancel", jobs[0])
    queue.cli("join", "localhost")
    assert "refused <hidden> and <hidden>" in queue.until(jobs[1], "failed")["detail"]
    assert "refused made-up-login2 and made-up-key2" in queue.logs(jobs[1])
    assert holders() == []


def test_failures_cancels_and_the_history(serve, tmp_path):
    queue = serve("--slots", 1)
    failed = queue.submit("--", "sh", "-c", "echo the reason; exit 3")
    assert queue.cli("wait", failed, check=False).returncode == 3
    assert "the reason" in queue.cli("ls", failed).stdout

    running = queue.counter(tmp_path / "never", tmp_path / "starts", "--name", "counter")
    waiting = queue.submit("--", "true")
    queue.until_stepping(running)
    assert "would be cancelled" in queue.cli("cancel", running, "--dry-run").stdout
    assert queue.cli("cancel", running, 99, check=False).returncode == 2
    assert queue.job(running)["state"] == "running"
    queue.cli("cancel", waiting, running)
    assert queue.until(running, "cancelled")["run_s"] > 0
    assert queue.job(waiting)["runs"] == []
    assert "already failed" in queue.cli("cancel", failed).stdout

    queue.cli("history", "jobs.csv")
    with (queue.project / "jobs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["job_id"], row["preemptible"]) for row in rows] == [("1", "false"), ("2", "true")]
    replays = [
        bpfkit("sim", "--json", "--rules", "live", "--cluster", "1x1", "--trace", trace, cwd=tmp_path).json
        for trace in (queue.project / "jobs.csv", queue.folder / "queue.db")
    ]
    assert replays[0]["mean_jct_s"] == replays[1]["mean_jct_s"] > 0
    assert replays[1]["skipped"] == {"that never ran": 1}


def test_what_cannot_work_is_refused_at_once(serve):
    queue = serve("--slots", 2)

    def refusal(*args):
        result = queue.cli("submit", *args, "--", "true", check=False)
        assert result.returncode == 2
        return result.stderr

    assert "asks for 3 GPUs, and the queue has 2" in refusal("--gpus", 3)
    assert "can never run" in refusal("--memory-per-gpu", "900T")
    assert "Did you mean 'res50'" in refusal("--model", "res5O")
    (queue.project / "tasks.yml").write_text("- debug:\n")
    (queue.project / "bpfkit.yml").write_text("name: x\nbefore: tasks.yml\n")
    assert "bpfkit.yml:2: before: a queued job cannot have this" in refusal()
    (queue.project / "bpfkit.yml").write_text("hosts: missing.yml\n")
    assert "left out hosts" in queue.cli("submit", "--dry-run", "--", "true").stderr
    assert queue.client.ask("ls")["jobs"] == []


def test_a_folder_has_one_server_and_is_private(serve, tmp_path):
    queue = serve("--slots", 1)
    modes = {
        name: stat.S_IMODE((queue.folder / name).stat().st_mode) for name in (".", "queue.sock", "queue.db")
    }
    assert modes == {".": 0o700, "queue.sock": 0o600, "queue.db": 0o600}
    assert f"process {queue.server.pid} already serves" in queue.cli("serve", check=False).stderr
    assert queue.client.ask("ls")["jobs"] == []

    queue.server.send_signal(signal.SIGINT)
    assert queue.server.wait(60) == 0
    assert "no queue is served" in queue.cli("ls", check=False).stderr
    with sqlite3.connect(queue.folder / "queue.db") as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer bpfkit" in queue.cli("serve", check=False).stderr
    taken = bpfkit("queue", "serve", "--dir", queue.project, cwd=tmp_path, check=False)
    assert "holds other files" in taken.stderr
    assert os.listdir(queue.project) == ["counter.py"]


@pytest.mark.parametrize("content", [b"SQLite format 3\0" + bytes(200), None])
def test_sim_names_a_database_that_is_no_queue(tmp_path, content):
    path = tmp_path / "other.db"
    if content:
        path.write_bytes(content)
    else:
        sqlite3.connect(path).execute("CREATE TABLE jobs (x)").connection.close()
    result = bpfkit("sim", "--trace", path, cwd=tmp_path, check=False)
    assert result.returncode != 0
    assert result.stderr.startswith(f"error: {path}")


def test_a_policy_that_fails_is_reported_and_the_server_lives(serve, tmp_path):
    (tmp_path / "mine.py").write_text("def key(job, round):\n    return 1 / (job.gpus - 2)\n")
    queue = serve("--slots", 2, "--policy", "mine.py:key")
    poison = queue.submit("--gpus", 2, "--", "true")
    assert "mine.py, line 2: ZeroDivisionError" in eventually(lambda: queue.client.ask("ls")["fault"])
    queue.client.ask("cancel", ids=[poison])
    queue.until(queue.submit("--", "true"), "finished")


def test_a_job_whose_run_is_invalid_is_not_just_finished(serve):
    queue = serve("--slots", 2)
    sound = queue.submit("--", "true")
    alone = "import torch; torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()"
    never_joined = queue.submit("--gpus", 2, "--", "python", "-c", alone)
    _, sound_row, invalid_row = queue.cli("wait", sound, never_joined).stdout.splitlines()
    [job] = queue.cli("ls", never_joined, "--json").json["jobs"]
    reasons = json.loads(Path(job["runs"][0]["path"], "run.json").read_text())["result"]["reasons"]
    assert (job["state"], job["valid"], job["reasons"]) == ("finished", False, reasons)
    assert "INVALID" not in sound_row
    assert "finished, INVALID" in invalid_row
    assert reasons[0] in invalid_row
    queue.kill()
    assert "finished, INVALID" in queue.serve().cli("ls", never_joined).stdout


def test_logs_are_followed_from_before_the_start_to_the_end(serve, tmp_path):
    queue = serve("--slots", 1)
    queue.cli("drain", "localhost")
    gate = tmp_path / "gate"
    job = queue.submit("--", "sh", "-c", f"echo first; until test -e {gate}; do sleep 0.1; done; echo last")
    with queue.workspace.spawn("queue", "logs", "--dir", queue.folder, "-f", "--rank", 0, job) as following:
        assert "nothing yet" in queue.cli("logs", job).stderr
        queue.cli("join", "localhost")
        assert following.stdout.readline() == "first\n"
        gate.touch()
        done = following.finish()
    assert (done.returncode, done.stdout) == (0, "last\n")
    streamed = queue.cli("logs", job, "--json", "--rank", 0).json
    assert [log["text"] for log in streamed["logs"]] == ["first\nlast\n"]
