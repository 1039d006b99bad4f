import os
import random
import shutil
import stat
import time
from pathlib import Path

import pytest

from bpfkit.host.jobs import checkpoint
from bpfkit.host.jobs.folders import RunFolder, store
from bpfkit.sched.queue import checkpoints
from bpfkit.sched.queue.checkpoints import Item, Saved


class Job:
    """Runs on hosts that are folders. Only the transfers are left out."""

    def __init__(self, root):
        self.root = root
        self.last = None
        self.runs = 0
        os.mkdir(root / f"bpfkit-{os.getuid()}", 0o700)

    def start(self, hosts):
        """Returns each host's $BPFKIT_CHECKPOINT."""
        self.runs += 1
        self.views = checkpoints.views_of(self.last, hosts)
        self.folders = [
            RunFolder({"name": f"h{n}", "dir": str(self.root)}, f"r{self.runs}") for n in range(hosts)
        ]
        for folder, view in zip(self.folders, self.views, strict=True):
            os.makedirs(folder.control)
            for item in view.values():
                if "digest" in item.entry:
                    shutil.copyfile(item.path, Path(store(folder.host, "blobs"), item.entry["digest"]))
            checkpoint.restore(folder, checkpoints.listing(view))
        time.sleep(0.02)  # file times advance in ticks
        return [Path(folder.checkpoint) for folder in self.folders]

    def move(self, hosts):
        saved = []
        for folder in self.folders:
            changes = checkpoint.changes(folder)
            assert checkpoint.changes(folder) == changes  # a fetch may be tried again
            written = {
                name: Item(entry, Path(folder.outbox, checkpoint.name_in_outbox(name)))
                for name, entry in changes["written"].items()
            }
            saved.append(Saved(written, set(changes["deleted"])))
        self.last = self.root / f"run{self.runs}"
        self.last.mkdir()
        checkpoints.keep(checkpoints.merge(self.views, saved), self.last)
        for folder in self.folders:
            shutil.rmtree(folder.path)
        return self.start(hosts)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def write(folder, text, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_change_on_any_host_wins_over_the_copies_that_the_others_left_alone(job):
    [only] = job.start(1)
    write(only, "old", "best", "deleted", "model/0", "model/1", "model/config", "previous/0")
    write(only, "latest", "latest/0")

    a, b, _ = job.move(3)
    write(a, "a", "model/0", ".saving-7/half")
    write(b, "b", "model/1")
    write(a, "7", "step")
    write(b, "7", "step")
    os.utime(b / "model/1", (0, 0))
    (a / "deleted").unlink()
    shutil.rmtree(a / "previous")
    (a / "latest").rename(a / "previous")

    expected = {"best": "old", "model/0": "a", "model/1": "b", "model/config": "old", "previous/0": "latest"}
    assert [texts(folder) for folder in job.move(2)] == [{**expected, "step": "7"}] * 2


def test_each_host_keeps_its_own_file_of_a_name_until_they_agree_again(job):
    a, b, c = job.start(3)
    write(a, "a", "state/shard", "config")
    write(b, "b", "state/shard")
    a, b, c = job.move(3)
    assert [texts(folder).get("state/shard") for folder in (a, b, c)] == ["a", "b", None]
    assert texts(c) == {"config": "a"}

    write(a, "a2", "state/shard", "config")
    a, b, c = job.move(3)
    assert texts(b) == {"state/shard": "b", "config": "a2"}
    shutil.rmtree(a / "state")
    a, b, c = job.move(3)
    assert [texts(folder).get("state/shard") for folder in (a, b, c)] == [None, "b", None]
    (b / "state/shard").unlink()
    assert [texts(folder) for folder in job.move(1)] == [{"config": "a2"}]


def test_a_link_to_a_folder_of_the_checkpoint_leads_there_on_the_next_host(job):
    [folder] = job.start(1)
    write(folder, "weights", "step7/model")
    (folder / "links").mkdir()
    (folder / "links/absolute").symlink_to(folder / "step7")
    (folder / "links/by-a-hook").symlink_to(folder / ".saving-7/step7")
    for moved in job.move(2):
        assert [(link / "model").read_text() for link in (moved / "links").iterdir()] == ["weights"] * 2


def test_nothing_is_written_through_another_hosts_link(job, tmp_path):
    (tmp_path / "data").mkdir()
    a, b = job.start(2)
    (a / "state").symlink_to(tmp_path / "data")
    write(b, "b", "state/shard")
    a, b = job.move(2)
    assert ((a / "state").readlink(), texts(b)) == (tmp_path / "data", {"state/shard": "b"})
    assert not list((tmp_path / "data").iterdir())


def everything_in(folder):
    def facts(path):
        found = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return stat.filemode(found.st_mode), found.st_mtime_ns, content

    return {path.relative_to(folder): facts(path) for path in folder.rglob("*")}


@pytest.mark.parametrize("seed", range(8))
def test_a_folder_arrives_as_it_was_left(job, seed):
    draw = random.Random(seed)
    folders = job.start(1)
    for _ in range(4):
        root = draw.choice(folders)
        for _ in range(8):
            parents = [
                root,
                *(path for path in sorted(root.rglob("*")) if stat.S_ISDIR(path.lstat().st_mode)),
            ]
            path = draw.choice(parents) / draw.choice(["a", "b", ".c.part", "d e", os.fsdecode(b"\xff")])
            if path in parents:
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            kind = draw.choice(["file", "folder", "link", "nothing"])
            if kind == "file":
                path.write_bytes(draw.randbytes(draw.choice([0, 9])))
                path.chmod(draw.choice([0o400, 0o640, 0o755]))
                os.utime(path, (0, draw.randrange(10**9)))
            elif kind == "folder":
                path.mkdir(draw.choice([0o700, 0o750]))
            elif kind == "link":
                path.symlink_to(draw.choice(["missing", "/data/model"]))
        left = everything_in(root)
        folders = job.move(draw.randint(1, 3))
        assert [everything_in(folder) for folder in folders] == [left] * len(folders)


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
