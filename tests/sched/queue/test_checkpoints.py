import os
import shutil
import time
from pathlib import Path

from bpfkit.host import queue_ops
from bpfkit.host.jobs import checkpoint
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.sched.queue import checkpoints


def write(folder, text, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_change_on_any_host_wins_over_the_copies_that_the_others_left_alone(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    write(old, "old", "best", "deleted", "model/0", "model/1", "model/config", "previous/0")
    write(old, "latest", "latest/0")
    os.mkdir(tmp_path / f"bpfkit-{os.getuid()}", 0o700)
    hosts = [{"name": name, "dir": str(tmp_path)} for name in "ab"]
    folders = [RunFolder(host, "r") for host in hosts]
    for folder in folders:
        os.makedirs(folder.control)
        shutil.copytree(old, folder.checkpoint)
        checkpoint.stamp(folder)
    time.sleep(0.05)  # file times advance in ticks

    a, b = (Path(folder.checkpoint) for folder in folders)
    write(a, "a", "model/0", "step", ".saving-7/half")
    write(b, "b", "model/1", "step")
    os.utime(b / "model/1", (0, 0))
    (a / "deleted").unlink()
    shutil.rmtree(a / "previous")
    (a / "latest").rename(a / "previous")

    replies = [queue_ops.prune_checkpoint(host, {"run": "r"}) for host in hosts]
    assert [queue_ops.prune_checkpoint(host, {"run": "r"}) for host in hosts] == replies
    touched = {name for reply in replies for name in reply["touched"]}
    checkpoints.merge([a, b, tmp_path / "saved nothing"], old, touched, new)
    assert {str(path.relative_to(new)): path.read_text() for path in new.rglob("*") if path.is_file()} == {
        "best": "old",
        "model/0": "a",
        "model/1": "b",
        "model/config": "old",
        "previous/0": "latest",
        "step": "a",
    }


def test_nothing_that_a_finished_job_wrote_is_lost(serve):
    queue = serve("--slots", 1)
    (queue.project / "job.sh").write_text("echo weights > $BPFKIT_CHECKPOINT/model; sleep .05; touch stray")
    job = queue.until(queue.submit("--", "sh", "job.sh"), "finished")
    [run] = job["runs"]
    stray = next(Path(word) for word in job["detail"].split() if word.endswith("/stray"))
    assert stray.exists()
    shutil.rmtree(next(folder for folder in stray.parents if folder.name == run["run"]))
    assert Path(run["path"], "checkpoint/model").read_text() == "weights\n"
    assert run["run"] in (queue.folder / "runs/results.csv").read_text()
