"""A disk that is full for a while, at any point of a run, loses nothing."""

import contextlib
import csv
import json
import shutil
import subprocess
import threading
import time

import pytest

from tests.harness import eventually
from tests.harness.workspace import Workspace

FULL_FOR_S = 5
DISK = "/run/small"

# It waits at the point under test until the disk is full, and then goes on.
JOB = """
    import os, sys, time, torch, bpfkit

    def reach(point):
        if point == sys.argv[1]:
            open(os.environ["BPFKIT_OUT"] + "/there", "w").close()
            while not os.path.exists(os.environ["BPFKIT_OUT"] + "/full"):
                time.sleep(0.01)

    reach("the first step")
    for step in bpfkit.steps(range(1, 301), samples=4):
        time.sleep(0.002)
        print("printed:", step, "." * 200)
        bpfkit.log(logged=step)
        if step == 100:
            reach("the middle")
"""


@pytest.fixture(scope="module")
def small_host(make_lab):
    lab = make_lab(hosts=1, docker=False)
    # This machine sees a host's own mounts only under its /run.
    lab.run(
        "node1", f"mkdir {DISK} && mount -t tmpfs -o size=24m tmpfs {DISK} && mount --bind {DISK} /var/tmp"
    )
    yield lab
    lab.down()


@contextlib.contextmanager
def full_for_a_while(folder):
    """Take up all room, and also whatever is freed meanwhile."""
    assert shutil.disk_usage(folder).total < 1 << 30
    is_full = threading.Event()

    def fill():
        with (folder / "filler").open("wb", buffering=0) as filler:
            until = time.monotonic() + FULL_FOR_S
            while time.monotonic() < until:
                try:
                    filler.write(bytes(4096))
                except OSError:
                    is_full.set()
                    time.sleep(0.001)
        (folder / "filler").unlink()

    filling = threading.Thread(target=fill)
    filling.start()
    try:
        assert is_full.wait(FULL_FOR_S)
        yield
    finally:
        filling.join()


def run_through(project, disk, point):
    project.write("job.py", JOB)
    flags = "--runtime=process", "--metric=printed=printed: (\\d+)", "--profile=torch"
    command = "run", *flags, "--", "python", "job.py", point
    if point == "the start":
        with full_for_a_while(disk):
            project(*command)
        return
    host = project.lab.path("node1", DISK)
    earlier = set(host.glob("*/runs/*/*/out/there"))
    with project.spawn(*command) as running:
        (there,) = eventually(lambda: set(host.glob("*/runs/*/*/out/there")) - earlier)
        with full_for_a_while(disk):
            there.with_name("full").touch()
        assert running.finish().returncode == 0


def assert_whole(project):
    (row,) = csv.DictReader((project.folder / "runs/results.csv").read_text().splitlines())
    assert (row["valid"], row["steps"], row["global_batch_size"]) == ("true", "300", "4")
    assert (float(row["metric:logged"]), float(row["metric:printed"])) == (300, 300)
    assert project.collected("node1", "rank0.log").count("printed: ") == 300
    assert project.collected("node1", "rank0.metrics.jsonl").count("\n") == 600
    assert json.loads(project.collected("node1", "rank0.pt.trace.json"))["traceEvents"]
    assert json.loads(project.collected("node1", "samples.jsonl").splitlines()[-1])["last"]


@pytest.mark.parametrize("point", ["the start", "the first step", "the middle"])
def test_on_a_host(tmp_path, small_host, point):
    project = Workspace(tmp_path, small_host)
    run_through(project, small_host.path("node1", DISK), point)
    assert_whole(project)


@pytest.mark.parametrize("point", ["the start", "the middle"])
def test_on_the_controller(tmp_path, small_host, point):
    runs = tmp_path / "runs"
    runs.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", runs], check=True)
    try:
        project = Workspace(tmp_path, small_host)
        run_through(project, runs, point)
        assert_whole(project)
    finally:
        subprocess.run(["umount", runs], check=True)


def test_a_job_that_fills_the_disk_for_good_has_its_failure_on_record(tmp_path, small_host):
    project = Workspace(tmp_path, small_host)
    fills = "import os\nfile = open('/var/tmp/filler', 'wb', 0)\ntry:\n while 1: file.write(bytes(512))"
    try:
        done = project(
            "run",
            "--runtime=process",
            "--json",
            "--",
            "python",
            "-c",
            f"{fills}\nfinally: os._exit(7)",
            check=False,
        )
    finally:
        small_host.run("node1", "rm -f /var/tmp/filler")
    assert (done.json["state"], done.json["exit_code"]) == ("failed", 7)
