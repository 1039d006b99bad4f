"""Each of bpfkit's own processes is stopped in turn. The command ends, and names the host."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.harness import Workspace, eventually

JOB = """
    import os, time, bpfkit
    for _ in bpfkit.steps(range(10**6)):
        time.sleep(0.05)
        if os.path.exists("/tmp/go-on"):
            break
"""
LIMITED = ("--runtime=process", "--bandwidth=100mbit")


@pytest.fixture(scope="module")
def plain_lab(make_lab):
    return make_lab(docker=False)


@pytest.fixture
def project(tmp_path, plain_lab):
    inventory = tmp_path / "hosts.yml"
    inventory.write_text(plain_lab.inventory.read_text() + "    bpfkit_grace_s: 20\n")
    project = Workspace(tmp_path, plain_lab, inventory)
    project.write("job.py", JOB)
    project.hosts.everywhere("rm -f /tmp/go-on")
    before = project.hosts.network_state()
    yield project
    assert project.hosts.network_state() == before
    assert project.hosts.ledger("node2") == []
    eventually(lambda: not project.hosts.processes("@@bpfki[t]|launch.p[y]", "node2"))


def started_on_node2(project):
    def read():
        runs = project.lab.path("node2", "/var/tmp/bpfkit-0/runs")
        newest = max(runs.glob("*/node2"), default=None)
        is_ours = newest and any(project.folder.glob(f"runs/**/{newest.parent.name}"))
        return is_ours and (newest / "out/rank1.steps.jsonl").exists() and newest / "started.json"

    return json.loads(eventually(read).read_text())


def pids_of(which, project):
    started = started_on_node2(project)
    monitor = str(started["monitor"]["pid"])
    copies, detached = project.hosts.processes("@@bpfki[t]", "node2"), project.hosts.watchers("node2")
    return {
        "launcher": [str(started["process"]["pid"])],
        "monitor": [monitor],
        "watcher": [pid for pid in detached if pid != monitor],
        "host program": [pid for pid in copies if pid not in detached],
    }[which]


@pytest.mark.parametrize("command", ["run", pytest.param("sweep", marks=pytest.mark.full)])
@pytest.mark.parametrize("which", ["host program", "launcher", "monitor", "watcher"])
def test_a_stopped_process_on_a_host_holds_nothing_up(project, which, command):
    with project.spawn(command, *LIMITED, "--warmup=1", "--", "python", "job.py") as running:
        pids = pids_of(which, project)
        project.lab.run("node2", f"kill -STOP {' '.join(pids)}; sleep 1.5")
        project.hosts.everywhere("touch /tmp/go-on")
        done = running.finish(timeout=120)
    named = {"host program": "no sign of life"}.get(which, which)
    assert any(line.startswith("node2: ") and named in line for line in done.stderr.splitlines()), done.stderr
    assert done.returncode == 0, done.stderr


@pytest.mark.full
def test_a_stopped_ssh_master_is_given_up(project):
    with project.spawn("run", *LIMITED, "--", "python", "job.py") as running:
        started_on_node2(project)
        master = project.direct.ssh_master("node2")
        os.kill(master, signal.SIGSTOP)
        try:
            project.hosts.everywhere("touch /tmp/go-on")
            done = running.finish(timeout=200)
        finally:
            os.kill(master, signal.SIGKILL)
    assert "node2: bpfkit's program there gave no sign of life" in done.stderr


@pytest.mark.full
def test_a_stopped_ansible_is_given_up(project):
    def ansible():
        children = psutil.Process(running.pid).children()
        with suppress(psutil.NoSuchProcess):  # another child has just ended
            return [child for child in children if "ansible-playbook" in " ".join(child.cmdline())]

    with project.spawn("run", *LIMITED, "--", "python", "job.py") as running:
        eventually(ansible, interval=0.01)[0].suspend()
        done = running.finish(timeout=200)
    assert done.returncode == 1
    assert "node1, node2: Ansible brought no answer to apply_conditions in 100 s" in done.stderr


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_the_hosts_keep_the_time_limit_while_the_controller_is_stopped(project, command):
    flags = ["--retries=0"] if command == "sweep" else []
    with project.spawn(command, *LIMITED, "--timeout=4s", *flags, "--", "python", "job.py") as running:
        out = project.lab.path("node2", started_on_node2(project)["out"])
        eventually(lambda: (out.parent / "control/confirmed").exists())
        os.kill(running.pid, signal.SIGSTOP)
        eventually(lambda: (out / "exit.json").exists() and not project.hosts.ledger("node2"))
        os.kill(running.pid, signal.SIGCONT)
        done = running.finish()
    assert done.returncode == (143 if command == "run" else 1)
    assert "it was stopped at its time limit of 4 s" in done.stdout + done.stderr
    assert "SIGTERM" not in done.stdout + done.stderr
