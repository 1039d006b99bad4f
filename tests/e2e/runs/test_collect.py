"""Files come back whole or not at all, whatever goes wrong on the way."""

import hashlib
import os
import random
import signal
import subprocess
import sys
import tarfile

import pytest
import zstandard

from tests.harness import SLEEP, TIMEOUT_S, Workspace, eventually

HOSTS = ("node1", "node2")


@pytest.fixture(scope="module")
def slow_lab(make_lab):
    return make_lab(docker=False, link_bps=200 * 10**6)


@pytest.fixture
def ended(tmp_path, slow_lab):
    """A run that has ended and whose files are still on the hosts."""
    workspace = Workspace(tmp_path, slow_lab)
    workspace("start", "--", "true")
    workspace("wait")
    return workspace


def fill(path, megabytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(random.Random(path.name).randbytes(megabytes << 20))


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def assert_complete(workspace, hosts=HOSTS):
    for host in hosts:
        assert digests(workspace.latest / "hosts" / host) == digests(workspace.out(host))


def big_draft(workspace, host):
    return any(
        draft.stat().st_size > 1 << 20
        for draft in list((workspace.latest / "hosts" / host).glob(".coll*"))[-1:]
    )


def test_only_what_is_missing_is_fetched_while_the_job_runs(tmp_path, slow_lab):
    workspace = Workspace(tmp_path, slow_lab)
    workspace("start", *SLEEP)
    out, kept = workspace.out("node1"), workspace.latest / "hosts/node1"
    for name, text in {
        "deep/é {x}.txt": "a",
        "grows.txt": "1\n",
        "rewritten.txt": "old",
        "model.pt": "w",
    }.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(text)
    (out / "link").symlink_to("/etc/passwd")

    first = workspace("collect", "--exclude", "*.pt")
    assert "left out link" in first.stderr
    assert (kept / "deep/é {x}.txt").read_text() == "a"
    assert not (kept / "model.pt").exists()
    assert not os.path.lexists(kept / "link")

    (out / "grows.txt").write_text("1\n2\n")
    (out / "rewritten.txt").write_text("new")
    assert workspace("collect", "--include", "*.txt", "--json").json["hosts"][0]["files"] == 2
    assert {path.name: path.read_text() for path in kept.glob("*.txt*")} == {
        "grows.txt": "1\n2\n",
        "rewritten.txt": "new",
        "rewritten.txt.~1~": "old",
    }

    assert "still running" in workspace("clean", "--force", check=False).stderr
    workspace("stop")
    assert "have not been collected" in workspace("clean", check=False).stderr
    assert out.exists()
    archive = workspace("collect", "--tar", "--json").json["archive"]
    with zstandard.open(archive) as packed, tarfile.open(fileobj=packed, mode="r|") as tar:
        assert {f"{workspace.latest.name}/{name}" for name in digests(workspace.latest)} <= set(
            tar.getnames()
        )
    workspace("clean")
    assert not out.exists()
    assert workspace("logs", "--rank", "0").stdout == "up\n"
    assert workspace.record()["result"]["state"] == "stopped"


def test_a_host_without_zstd_sends_gzip(ended):
    fill(ended.out("node2") / "trace.json", 2)
    ended.lab.run("node2", 'mount --bind /dev/null "$(realpath "$(command -v zstd)")"')
    try:
        ended("collect")
    finally:
        ended.lab.run("node2", "umount /usr/bin/zstd")
    assert_complete(ended)


def test_a_cut_link_leaves_no_partial_file_and_the_other_host_arrives(ended):
    fill(ended.out("node1") / "trace.json", 1)
    fill(ended.out("node2") / "trace.json", 100)
    with ended.spawn("collect") as collecting:
        eventually(lambda: big_draft(ended, "node2"), interval=0.02)
        ended.lab.cut("node2")
        try:
            done = collecting.finish()
        finally:
            ended.lab.heal("node2")
    assert done.returncode == 1
    assert "error: node2: cannot be reached" in done.stderr
    assert_complete(ended, ["node1"])
    assert digests(ended.latest / "hosts/node2").items() <= digests(ended.out("node2")).items()
    assert not (ended.latest / "hosts/node2/trace.json").exists()

    assert ended("collect", "--json").json["hosts"][0]["files"] == 0
    assert_complete(ended)


def test_neither_ctrl_c_nor_sigkill_leaves_a_file_that_looks_whole(ended):
    fill(ended.out("node1") / "trace.json", 70)
    for number, exit_code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with ended.spawn("collect") as collecting:
            eventually(lambda: big_draft(ended, "node1"), interval=0.02)
            collecting.signal_group(number)
            assert collecting.finish().returncode == exit_code
        assert not (ended.latest / "hosts/node1/trace.json").exists()
    ended("collect")
    assert_complete(ended)


def test_a_full_disk_is_named_and_a_rerun_completes(ended):
    fill(ended.out("node1") / "trace.json", 4)
    folder = ended.latest / "hosts/node1"
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    try:
        done = ended("collect", check=False)
        assert done.returncode == 1
        assert "No space left on device; make room" in done.stderr
        assert digests(folder) == {}
        assert_complete(ended, ["node2"])
    finally:
        subprocess.run(["umount", folder], check=True)
    ended("collect")
    assert_complete(ended)


def peak_memory_kb(*command, cwd):
    """Run a command from a small parent, since a child's peak starts at its parent's size."""
    parent = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", parent, *command], cwd=cwd, timeout=TIMEOUT_S))


def test_a_2_gb_trace_that_root_wrote_comes_back_in_flat_memory(tmp_path, make_lab):
    workspace = Workspace(tmp_path, make_lab(1, docker=False, user="ada"))
    workspace("start", "--", "true")
    with (workspace.out("node1") / "huge.json").open("wb") as trace:
        trace.seek(2 << 30)
        trace.write(b"end")
    peak_kb = peak_memory_kb(sys.executable, "-m", "bpfkit", "collect", cwd=tmp_path)
    copy = workspace.latest / "hosts/node1/huge.json"
    assert copy.stat().st_size == (2 << 30) + 3
    copy.unlink()
    assert peak_kb < 150 << 10
